"""Processing two small shapes concurrently, since neither can use several cores."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from threadpoolctl import ThreadpoolController

from ...io.size_estimate import estimate_vertex_count
from ...io.sources.discovery import open_source
from ...ops.core.shape import Shape

# Larger shapes run sequentially: each uses all cores, and two at once would double the peak memory.
_MAX_CONCURRENT_VERTICES = 50_000
# The BLAS thread limit is process-wide, so overlapping calls would restore each other's values.
_blas_limit_lock = threading.Lock()


def map_pair[T](function: Callable[[Any], T], first: Any, second: Any) -> tuple[T, T]:
    """Apply `function` to two shapes or files, in two threads if both are small.

    If both calls fail, the error of `first` is raised.
    """
    if _is_small(first) and _is_small(second) and _blas_limit_lock.acquire(blocking=False):
        try:
            blas = ThreadpoolController().select(user_api="blas")
            thread_count = min((library["num_threads"] for library in blas.info()), default=1)
            if thread_count > 1:
                with blas.limit(limits=thread_count // 2), ThreadPoolExecutor(1) as pool:
                    future = pool.submit(function, second)
                    return function(first), future.result()
        finally:
            _blas_limit_lock.release()
    return function(first), function(second)


def _is_small(shape: Any) -> bool:
    if isinstance(shape, str | os.PathLike):
        return estimate_vertex_count(open_source(shape)) <= _MAX_CONCURRENT_VERTICES
    return isinstance(shape, Shape) and len(shape.vertices) <= _MAX_CONCURRENT_VERTICES
