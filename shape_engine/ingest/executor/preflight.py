"""The check that a worker must pass before it receives jobs."""

import pickle
import socket
from collections.abc import Iterable
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from ...errors import EngineError
from ...io.reading import READER_VERSION
from ...ops.core.registry import load_registry
from ...ops.core.spec import Spec, resolve_dependencies
from ...store.store import open_store
from .tasks import TaskContext

_USABLE_MEMORY_FRACTION = 0.7


@dataclass(frozen=True)
class MemoryPool:
    """The memory available to a worker: its own limit if it has one, else that of its machine.

    Attributes:
        name: the worker's address or the machine's host name. Workers with equal pools share one budget.
        budget: the bytes that tasks may reserve.
    """

    name: str
    budget: float


def get_algorithm_versions(specs: Iterable[Spec[Any]]) -> dict[str, int]:
    """Return the versions of the file readers, of `specs` and of every built-in operator.

    All built-in operators are included because a changed shape can make any stored operator stale.
    """
    all_specs: list[Any] = [*load_registry().values(), *resolve_dependencies(specs)]
    return {"the file readers": READER_VERSION} | {spec.kind: spec.version for spec in all_specs}


def check_worker(pickled_context: bytes, pickled_requirements: bytes) -> MemoryPool:
    """Check the worker that runs this Dask task, limit it to one BLAS thread, and return its memory pool.

    Args:
        pickled_context: a `TaskContext`.
        pickled_requirements: the coordinator's store identity and `get_algorithm_versions`.

    Raises:
        EngineError: if the worker cannot import an operator, has another version of an algorithm, or
            cannot write to the same store.
    """
    from distributed import get_worker
    from distributed.system import MEMORY_LIMIT
    from threadpoolctl import threadpool_limits

    store_identity, expected_versions = pickle.loads(pickled_requirements)
    try:
        context: TaskContext = pickle.loads(pickled_context)
    except (ImportError, AttributeError) as error:
        raise EngineError(f"it cannot import an operator ({error}); install that on the workers") from error
    versions = get_algorithm_versions(context.specs)
    for kind, expected in expected_versions.items():
        if versions.get(kind) != expected:
            raise EngineError(
                f"it has {f'version {versions[kind]}' if kind in versions else 'no version'} of {kind}, and "
                f"the client has version {expected}; install the same code on both"
            )
    try:
        store = open_store(context.store_url)
    except (EngineError, OSError) as error:
        raise EngineError(f"it cannot reach the store: {error}") from error
    if store.identity != store_identity:
        raise EngineError(f"it finds a different store at {context.store_url}; use a shared disk or S3")
    if not store.is_writable():
        raise EngineError(f"it cannot write to {context.store_url}")

    # SciPy bundles its own BLAS, and threadpoolctl limits only the libraries that are loaded.
    import_module("scipy.linalg")
    threadpool_limits(1)
    worker = get_worker()
    if limit := worker.memory_manager.memory_limit:
        return MemoryPool(worker.address, _USABLE_MEMORY_FRACTION * limit)
    return MemoryPool(socket.gethostname(), _USABLE_MEMORY_FRACTION * MEMORY_LIMIT)
