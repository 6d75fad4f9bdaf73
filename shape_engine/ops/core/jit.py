"""Just-in-time compilation of numerical kernels with numba.

numba is slow to import, so it is imported only when a kernel is defined.
"""

import hashlib
import inspect
import logging
import os
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, cast

_STDERR = 2
# The escape sequence erases the current line, on which another process may have drawn a progress bar.
_NOTICE = "\r\x1b[KCompiling numerical kernels, which can take a minute. They are cached for later commands."
_cached_kernels: set[Callable[..., Any]] = set()


def kernel[Function: Callable[..., Any]](**options: Any) -> Callable[[Function], Function]:
    """Return a `numba.njit` decorator that caches the compiled code and releases the GIL.

    A cached kernel is recompiled when its own file changes, or a numeric constant or kernel that its module
    imports, or if its cache file is unusable. If no cache directory is writable, each process compiles it.

    Args:
        **options: Further options of `numba.njit`, such as `fastmath`.
    """
    from numba import njit

    from .kernel_cache import enable_caching

    _register_compile_listener()

    def compile_lazily(function: Function) -> Function:
        # numba names its cache files after __qualname__, and detects changes only in the kernel's file.
        function.__qualname__ += f"_{_hash_dependencies(function.__module__)}"
        dispatcher = njit(nogil=True, **options)(function)
        # RuntimeError means that no cache directory is writable.
        with suppress(RuntimeError):
            enable_caching(dispatcher, function)
            _cached_kernels.add(dispatcher)
        return cast(Function, dispatcher)

    return compile_lazily


@cache
def _hash_dependencies(module: str) -> str:
    """Hash the numeric constants of `module` and the source of the kernels that it imports."""
    digest = hashlib.sha256()
    for value in list(vars(sys.modules[module]).values()):
        is_compiled = type(value).__module__.startswith("numba.") and hasattr(value, "__wrapped__")
        if isinstance(value, int | float):
            digest.update(repr(value).encode())
        elif is_compiled and (origin := value.__wrapped__.__module__) != module:
            digest.update((inspect.getsource(sys.modules[origin]) + _hash_dependencies(origin)).encode())
    return digest.hexdigest()[:8]


@cache
def _register_compile_listener() -> None:
    """Subscribe to numba's compile event, which it emits only after a cache miss."""
    from numba.core.event import Listener, register

    class CompileListener(Listener):  # type: ignore[misc]
        def on_start(self, event: Any) -> None:
            if event.data["dispatcher"] in _cached_kernels and os.isatty(_STDERR):
                _log_compile_notice()

        def on_end(self, event: Any) -> None: ...

    register("numba:compile", CompileListener())


@cache
def _log_compile_notice() -> object:
    """Log the notice once per terminal, which a command shares with its worker processes.

    The lock is returned so that `cache` keeps it acquired until the process exits.
    """
    from filelock import FileLock

    terminal = os.fstat(_STDERR)
    # OSError includes filelock.Timeout, which means that another process has logged the notice.
    with suppress(OSError):
        path = Path(tempfile.gettempdir(), f"shape-engine-compile-{terminal.st_uid}-{terminal.st_rdev}.lock")
        (lock := FileLock(path, thread_local=False)).acquire(blocking=False)
        logging.getLogger(__name__).warning(_NOTICE)
        return lock
    return None
