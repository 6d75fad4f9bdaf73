"""The coordinator, which runs jobs and commits their results for `ingest`, `compute` and `derive`."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any, Self

from natsort import natsorted

from ..errors import ShapeError
from ..ops.core.spec import CleanedSurface, Spec, resolve_dependencies
from ..progress import Progress, skip_progress
from ..store.dataset import Dataset
from ..store.store import StoreLike
from .commit_batcher import CommitBatcher
from .executor.cluster import Cluster
from .executor.dispatcher import Dispatcher
from .executor.tasks import TaskContext
from .jobs import EntryUpdate, Failure, Job, Outcomes, StoredShape
from .planner import collect_required_specs, iter_named_entries, list_training_names


@dataclass(frozen=True)
class ComputeReport:
    """The result of `ingest`, `compute` or `derive`.

    Attributes:
        commit: the dataset's head afterwards; None if the dataset is new and every shape failed.
        specs: the requested operators, with their fitted parameters frozen.
        shapes: the number of this command's shapes that have all of `specs`.
        replaced: how many of those replaced a different shape of the same name.
        computed: the number of operators, dependencies included, that were computed.
        reused: the number that were stored already.
        failures: the shapes that failed, sorted by name.
        dropped: the spec strings of stale operators that were removed because their class is unavailable.
        dataset_shapes: the number of shapes in the whole dataset afterwards.
        splits: how many of those are in each split.
    """

    dataset: str
    commit: str | None
    specs: tuple[Spec[Any], ...]
    shapes: int
    replaced: int
    computed: int
    reused: int
    failures: tuple[Failure, ...]
    dropped: tuple[str, ...]
    dataset_shapes: int = 0
    splits: Mapping[str, int] = field(default_factory=dict)


class Coordinator:
    """One run that adds shapes or operators to a dataset. It is a context manager:

        with Coordinator(store, "name", message="Derive clouds", workers=4) as coordinator:
            report = coordinator.run(jobs, specs)

    Args:
        store: the store, which is created at the first write.
        dataset: `NAME` or `NAME@BRANCH`.
        message: the message of every commit.
        branch: the branch to write to, which is created if it does not exist.
        workers: the size of the loopback cluster; by default one worker per core.
        scheduler: the address of a Dask scheduler to use instead of a loopback cluster.
        progress: the progress callback.

    Raises:
        UsageError: if a name or `workers` is invalid, or two arguments conflict.
    """

    def __init__(
        self,
        store: StoreLike,
        dataset: str,
        *,
        message: str,
        branch: str | None = None,
        workers: int | None = None,
        scheduler: str | None = None,
        progress: Progress = skip_progress,
    ) -> None:
        self._cluster = Cluster(workers, scheduler)
        self._batcher = CommitBatcher(store, dataset, branch, message)
        self._progress = progress
        self._failures: dict[str, Failure] = {}
        self._computed: Counter[str] = Counter()
        self._replaced: set[str] = set()
        self._dropped: set[str] = set()
        self._find_rejection: Callable[[EntryUpdate], str | None] = lambda _: None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # Stop the workers before releasing the lease that protects their writes.
        with closing(self._batcher):
            self._cluster.close()

    @property
    def dataset(self) -> Dataset | None:
        """The dataset at the head of the branch, or None if it does not exist yet."""
        return self._batcher.dataset

    def run(self, jobs: Iterable[Job], specs: Iterable[Spec[Any]]) -> ComputeReport:
        """Store the jobs' shapes, compute their cleaned surfaces and `specs`, and commit in batches.

        A shape that fails, even by crashing its worker, is left unchanged and reported. A spec with an
        unfitted parameter is fitted on the training split after the shapes are stored.

        Raises:
            StoreError: if there is something to write and the store or the ref is read-only.
            EngineError: if the cluster is unusable, or a parameter cannot be fitted.
        """
        specs = collect_required_specs(specs)
        names = self._run_stage(jobs, [spec for spec in specs if spec.fitted_on() is None], "Computing")
        if names and any(spec.fitted_on() for spec in specs):
            specs = [self._fit_spec(spec) for spec in specs]
            names = self._run_stage(self._make_jobs(names), specs, "Computing with fitted parameters")
        splits = Counter(() if self.dataset is None else self.dataset.get_splits().values())
        return ComputeReport(
            dataset=self._batcher.name,
            commit=self._batcher.head,
            specs=tuple(specs),
            shapes=len(names),
            replaced=len(self._replaced),
            computed=self._computed.total(),
            reused=sum(
                max(0, len(names) - self._computed[str(spec)]) for spec in resolve_dependencies(specs)
            ),
            failures=tuple(natsorted(self._failures.values(), key=lambda failure: failure.name)),
            dropped=tuple(sorted(self._dropped)),
            dataset_shapes=splits.total(),
            splits={split: count for split, count in splits.items() if split},
        )

    def add_precondition(self, precondition: Callable[[Dataset], None]) -> None:
        """Call `precondition` with the head before the next commit, if another writer has moved it."""
        self._batcher.preconditions.append(precondition)

    def set_validator(self, find_rejection: Callable[[EntryUpdate], str | None]) -> None:
        """Fail each shape for whose update `find_rejection` returns a reason."""
        self._find_rejection = find_rejection

    def start_workers(self, job_count: int) -> None:
        """Start the loopback cluster in the background, so that its startup overlaps with planning."""
        self._cluster.start(job_count)

    def run_until_success(self, candidates: Sequence[Job]) -> EntryUpdate | Failure:
        """Produce the shape of the first of `candidates` that succeeds, for other jobs to depend on.

        Returns:
            That shape's update, which is added to the next commit; or the last failure if all fail.
        """
        start = 0
        # Rounds double in size, because the cause of one failure often affects every candidate.
        while jobs := candidates[start : 2 * start + 1]:
            batches = self._dispatch(jobs, [CleanedSurface()], "Reading the reference")
            outcomes = {outcome.name: outcome for batch in batches for outcome in batch}
            for job in jobs:
                if isinstance(outcome := outcomes[job.name], EntryUpdate):
                    self._record_update(outcome)
                    return outcome
            start += len(jobs)
        return outcome

    def _run_stage(self, jobs: Iterable[Job], specs: Sequence[Spec[Any]], stage: str) -> set[str]:
        """Run and commit `jobs`, and return the names of the shapes that have `specs` afterwards."""
        jobs = list(jobs)
        completed = self._update_complete_shapes(jobs, specs)
        if pending := [job for job in jobs if job.name not in completed]:
            for outcomes in self._dispatch(pending, specs, stage):
                for outcome in outcomes:
                    if isinstance(outcome, Failure):
                        self._failures[outcome.name] = outcome
                    else:
                        completed.add(outcome.name)
                        self._record_update(outcome)
                self._batcher.commit_if_due()
        self._batcher.commit()
        return completed

    def _update_complete_shapes(self, jobs: Iterable[Job], specs: Sequence[Spec[Any]]) -> set[str]:
        """Set the fields of the stored shapes that lack no operator, without a worker. Returns the names."""
        fields = {job.name: job.fields for job in jobs if isinstance(job, StoredShape)}
        completed = set()
        for name, entry in iter_named_entries(self.dataset, fields):
            updated = replace(entry, **fields[name])
            if not updated.find_missing(specs):
                completed.add(name)
                if updated != entry:
                    self._batcher.add(EntryUpdate(name, fields[name], (entry.shape.hash, entry.placement)))
        return completed

    def _fit_spec(self, spec: Spec[Any]) -> Spec[Any]:
        if (input_spec := spec.fitted_on()) is None:
            return spec
        input_spec = self._fit_spec(input_spec)
        assert self.dataset is not None
        names = list_training_names(self.dataset)
        usable = self._run_stage(self._make_jobs(set(names)), [input_spec], f"Preparing to fit {spec.kind}")
        if not usable:
            reason = self._failures[names[0]].reason
            raise ShapeError(f"cannot fit {spec}: every training shape failed, as {names[0]}: {reason}")
        return spec.fit(self.dataset[name].cleaned(input_spec) for name in names if name in usable)

    def _make_jobs(self, names: set[str]) -> list[StoredShape]:
        return [StoredShape.from_entry(*item) for item in iter_named_entries(self.dataset, names)]

    def _dispatch(self, jobs: Sequence[Job], specs: Sequence[Spec[Any]], stage: str) -> Iterator[Outcomes]:
        """Run `jobs` on the cluster and report progress. Yields the new outcomes, which may be none."""
        batcher = self._batcher
        batcher.require_writable(specs if all(isinstance(job, StoredShape) for job in jobs) else [])
        self._cluster.start(len(jobs))
        context = TaskContext(batcher.store.url, batcher.lease.id, batcher.name, batcher.head, tuple(specs))
        dispatcher = Dispatcher(self._cluster, batcher.store, context, jobs)
        files = {job.name: job.file for job in jobs}
        with closing(dispatcher.run_jobs()) as batches:
            for outcomes in batches:
                yield [self._validate_outcome(outcome, files.get(outcome.name)) for outcome in outcomes]
                note = f"{len(self._failures)} failed" if self._failures else ""
                note = note if dispatcher.has_workers else "waiting for workers"
                self._progress(stage, dispatcher.finished_count, len(jobs), note)

    def _validate_outcome(self, outcome: EntryUpdate | Failure, file: str | None) -> EntryUpdate | Failure:
        reason = None if isinstance(outcome, Failure) else self._find_rejection(outcome)
        return outcome if reason is None else Failure(outcome.name, file, reason)

    def _record_update(self, update: EntryUpdate) -> None:
        self._batcher.add(update)
        self._computed.update(update.computed)
        self._dropped.update(update.dropped)
        if update.replaced:
            self._replaced.add(update.name)
