"""The task that runs on a worker: produce shapes, compute their operators and write both to the store."""

import pickle
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any

from threadpoolctl import threadpool_limits

from ...errors import EngineError
from ...ops.core.operator_cache import run_spec
from ...ops.core.shape import Shape
from ...ops.core.spec import Spec, resolve_dependencies
from ...store.dataset import Dataset
from ...store.entry import Entry, StoredOperator
from ...store.errors import CorruptionError, StoreError
from ...store.store import open_store
from ..jobs import EntryUpdate, Failure, Outcomes, PendingShape
from ..planner import find_specs_to_compute, parse_known_specs


@dataclass(frozen=True)
class TaskContext:
    """The arguments common to a dispatcher's tasks; only `blas_threads` varies between them.

    Attributes:
        commit: the commit to read stored entries from; None for a new dataset.
    """

    store_url: str
    lease_id: str
    dataset: str
    commit: str | None
    specs: tuple[Spec[Any], ...]
    blas_threads: int = 1


@dataclass(frozen=True)
class TaskResult:
    """The result of one task.

    Attributes:
        unreachable: the indices of the jobs that were skipped because the worker cannot read their inputs.
        seconds: the task's duration.
    """

    outcomes: Outcomes
    unreachable: list[int]
    seconds: float


def run_jobs(pickled_context: bytes, pickled_jobs: bytes) -> TaskResult:
    """Run a pickled list of jobs with a pickled `TaskContext`. This is the Dask task.

    Raises:
        StoreError: if the store is full or unreachable. Any other error becomes one shape's `Failure`.
    """
    worker = _get_worker_context(pickled_context)
    start_time = time.perf_counter()
    outcomes: Outcomes = []
    unreachable = []
    with threadpool_limits(worker.blas_threads) if worker.blas_threads > 1 else nullcontext():
        for index, job in enumerate(pickle.loads(pickled_jobs)):
            if not job.is_reachable():
                unreachable.append(index)
                continue
            with _capture_failure(outcomes, job.name, job.file):
                for pending in job.iter_shapes(worker.store):
                    with _capture_failure(outcomes, pending.name, job.file):
                        outcomes.append(worker.store_shape(pending))
    return TaskResult(outcomes, unreachable, time.perf_counter() - start_time)


class _WorkerContext:
    """The open store and dataset of a pickled `TaskContext`, which a worker reuses across tasks."""

    def __init__(self, pickled_context: bytes) -> None:
        context: TaskContext = pickle.loads(pickled_context)
        self.store = open_store(context.store_url)
        self.blas_threads = context.blas_threads
        self._writer = self.store.open_writer(context.lease_id)
        self._dataset = Dataset(self.store, context.dataset, context.commit) if context.commit else None
        self._specs = context.specs
        # Constructing a spec validates its parameters, which is a significant cost on small shapes.
        self._get_dependencies = cache(lambda spec: spec.needs())

    def store_shape(self, pending: PendingShape) -> EntryUpdate:
        """Write the shape and its missing operators to the store, and return the update to commit."""
        fields = dict(pending.fields)
        if pending.shape is not None:
            put = self._writer.put
            fields["shape"] = put(pending.shape.pack())
            fields["truth"] = None if pending.ground_truth is None else put(pending.ground_truth.pack())
            fields["extras"] = {name: put(extra.pack()) for name, extra in pending.extras.items()}
        stored = None if self._dataset is None else self._dataset.find_entry(pending.name)
        entry = Entry(**fields) if stored is None else replace(stored, **fields)
        operators, computed = self._compute_operators(entry, pending.shape)
        dropped: set[str] = set()
        if any(operators[name].object != previous.object for name, previous in entry.operators.items()):
            # A result changed, and an operator whose class is unavailable may depend on it.
            up_to_date = resolve_dependencies([*self._specs, *parse_known_specs(operators)])
            dropped = operators.keys() - map(str, up_to_date)
        return EntryUpdate(
            pending.name,
            fields,
            (entry.shape.hash, entry.placement),
            {name: operator for name, operator in operators.items() if name not in dropped},
            tuple(computed),
            replaced=stored is not None and stored.shape != entry.shape,
            dropped=tuple(sorted(dropped)),
        )

    def _compute_operators(self, entry: Entry, shape: Shape | None) -> tuple[dict[str, Any], list[str]]:
        """The entry's operators with the missing ones added, and the spec strings that missed the cache."""
        specs = find_specs_to_compute(entry, self._specs)
        operators = dict(entry.operators)
        entry = replace(entry, operators=operators)
        results: dict[Spec[Any], Any] = {}
        computed = []

        def load_inputs(spec: Spec[Any]) -> list[Any]:
            for dependency in self._get_dependencies(spec):
                if dependency not in results:
                    payload = self.store.read(operators[str(dependency)].object)
                    results[dependency] = dependency.result.unpack(payload)
            inputs = [results[dependency] for dependency in self._get_dependencies(spec)]
            return inputs or [shape or Shape.unpack(self.store.read(entry.shape)), entry.placement]

        for index, spec in enumerate(specs):
            key, spec_string = entry.compute_key(spec), str(spec)
            if spec_string in operators and operators[spec_string].key == key:
                continue
            ref = self._writer.lookup_result(key)
            if ref is None:
                results[spec] = run_spec(spec, load_inputs(spec))
                ref, is_first = self._writer.publish_result(key, results[spec].pack())
                computed.append(spec_string)
                if not is_first:
                    # Dependents must use the result published first, whose eigenvectors may differ.
                    del results[spec]
            operators[spec_string] = StoredOperator(spec.version, key, ref)
            for unused in set(results).difference(*map(self._get_dependencies, specs[index + 1 :])):
                del results[unused]
        return operators, computed


_get_worker_context = lru_cache(maxsize=2)(_WorkerContext)


@contextmanager
def _capture_failure(outcomes: Outcomes, name: str, file: str | None) -> Iterator[None]:
    """Append an error in the block to `outcomes`, as the failure of the shape `name`."""
    try:
        yield
    except (Exception, SystemExit) as error:
        # A full or unreachable store would fail every other shape too, so it stops the run.
        if isinstance(error, StoreError) and not isinstance(error, CorruptionError):
            raise
        is_expected = isinstance(error, EngineError | OSError)
        reason = str(error) if is_expected else f"{type(error).__name__}: {error}".removesuffix(": ")
        outcomes.append(Failure.from_message(name, file, reason))
