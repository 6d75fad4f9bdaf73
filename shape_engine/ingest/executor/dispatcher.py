"""Scheduling jobs on workers: largest first, in a bounded window, within a memory budget, with retries.

Each task is pinned to a worker. This makes it possible to check a worker before it receives jobs, to keep
large shapes from running concurrently, and to attribute a crash to one shape.
"""

import time
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from queue import Empty, SimpleQueue
from typing import Any

from ...errors import EngineError, ShapeError
from ...ops.core.spec import resolve_dependencies
from ...store.store import Store
from ..jobs import Failure, Job, Outcomes
from ..planner import estimate_peak_memory
from .cluster import Cluster
from .preflight import MemoryPool, check_worker, get_algorithm_versions
from .tasks import TaskContext, TaskResult, run_jobs

_SECONDS_PER_TASK = 2.0
_MAX_JOBS_PER_TASK = 256
_MAX_POLL_INTERVAL_SECONDS = 0.5
_MAX_CRASH_COUNT = 3
# The vertex count above which a shape benefits from more than one BLAS thread.
_MULTITHREADING_THRESHOLD = 20_000


@dataclass(frozen=True)
class _QueuedJob:
    job: Job
    crash_count: int = 0


@dataclass(eq=False)
class _Task:
    worker: "_Worker"
    future: Future[Any]
    batch: list[_QueuedJob]
    memory: int


@dataclass(eq=False)
class _Worker:
    address: str
    thread_count: int
    # None until the worker has passed its preflight check.
    pool: MemoryPool | None = None
    can_read_sources: bool = True
    tasks: list[_Task] = field(default_factory=list)


class Dispatcher:
    """The scheduling state of one set of jobs.

    Args:
        cluster: the workers.
        store: where to stage the inputs that a worker cannot read.
        context: the arguments common to all tasks.
        jobs: the jobs, in any order.

    Attributes:
        finished_count: the number of jobs that have succeeded or failed.
    """

    def __init__(self, cluster: Cluster, store: Store, context: TaskContext, jobs: Iterable[Job]) -> None:
        self._cluster = cluster
        self._store = store
        self._writer = store.open_writer(context.lease_id)
        self._specs = resolve_dependencies(context.specs)
        self._serialize_context = cache(
            lambda count: cluster.serialize(replace(context, blas_threads=count), map(type, self._specs))
        )
        self._requirements = cluster.serialize((store.identity, get_algorithm_versions(context.specs)))
        self._queue = deque(map(_QueuedJob, sorted(jobs, key=lambda job: -job.vertex_count)))
        self._total_vertex_count = sum(queued.job.vertex_count for queued in self._queue)
        self._workers: dict[str, _Worker] = {}
        self._finished_tasks: SimpleQueue[_Task] = SimpleQueue()
        self._reserved_bytes: Counter[MemoryPool] = Counter()
        self._jobs_per_task = 1
        self._has_started = False
        self._preflight_crash_count = 0
        self._outcomes: Outcomes = []
        self.finished_count = 0

    @property
    def has_workers(self) -> bool:
        """Whether the cluster had any worker at the last poll."""
        return bool(self._workers)

    def run_jobs(self) -> Generator[Outcomes, None, None]:
        """Run the jobs, yielding the new outcomes when tasks finish, and at least twice a second.

        Closing the generator cancels the outstanding tasks.

        Raises:
            EngineError: if the scheduler is lost, a worker fails its preflight check, or the store fails.
        """
        job_count = len(self._queue)
        start_time = next_poll_time = time.monotonic()
        try:
            while self.finished_count < job_count:
                if (now := time.monotonic()) >= next_poll_time:
                    self._poll_workers()
                    # Poll more often at first, when most workers connect.
                    next_poll_time = now + min(_MAX_POLL_INTERVAL_SECONDS, 0.01 + (now - start_time) / 20)
                self._schedule_jobs()
                timeout = max(0, next_poll_time - time.monotonic())
                with suppress(Empty):
                    while True:
                        self._handle_finished_task(self._finished_tasks.get(timeout=timeout))
                        timeout = 0
                outcomes, self._outcomes = self._outcomes, []
                yield outcomes
        finally:
            for worker in self._workers.values():
                for task in worker.tasks:
                    task.future.cancel()

    def _poll_workers(self) -> None:
        thread_counts = self._cluster.poll_workers()
        for address in self._workers.keys() - thread_counts.keys():
            self._handle_worker_loss(self._workers[address])
        for address in thread_counts.keys() - self._workers.keys():
            worker = self._workers[address] = _Worker(address, thread_counts[address])
            self._submit_task(worker, check_worker, self._requirements, [], memory=0)

    def _schedule_jobs(self) -> None:
        ready = [worker for worker in self._workers.values() if worker.pool]
        if not self._has_started and len(ready) < len(self._workers):
            return
        capacity = sum(worker.thread_count for worker in ready)
        # One extra task per worker hides the round trip, but near the end it would leave other workers idle.
        for extra in (0, 1):
            for worker in ready:
                while len(worker.tasks) < worker.thread_count + extra and len(self._queue) > extra * capacity:
                    if not self._assign_task(worker, capacity):
                        break

    def _assign_task(self, worker: _Worker, capacity: int) -> bool:
        """Send the next task to `worker`. Returns False if it cannot run there now."""
        assert worker.pool
        first = self._queue[0]
        # A job that was on a crashed worker is retried alone, which identifies the job that caused the crash.
        has_retry = any(queued.crash_count for task in worker.tasks for queued in task.batch)
        if worker.tasks and (first.crash_count or has_retry):
            return False
        memory = estimate_peak_memory(self._specs, first.job.vertex_count)
        if first.crash_count == _MAX_CRASH_COUNT - 1:
            # The last attempt reserves the whole pool, in case the memory estimate was too low.
            memory = max(memory, int(worker.pool.budget))
        if (reserved := self._reserved_bytes[worker.pool]) and reserved + memory > worker.pool.budget:
            return False
        batch_size = max(1, min(self._jobs_per_task, len(self._queue) // (4 * capacity)))
        batch = [self._queue.popleft() for _ in range(1 if first.crash_count else batch_size)]
        if not worker.can_read_sources:
            batch = list(self._stage_jobs(batch))
        if batch:
            jobs = self._cluster.serialize([queued.job for queued in batch])
            self._submit_task(worker, run_jobs, jobs, batch, memory)
            self._reserved_bytes[worker.pool] += memory
        self._has_started = True
        return True

    def _stage_jobs(self, batch: Iterable[_QueuedJob]) -> Iterator[_QueuedJob]:
        for queued in batch:
            try:
                yield replace(queued, job=queued.job.stage_inputs(self._store, self._writer))
            except ShapeError as error:
                self._fail_job(queued.job, str(error))

    def _submit_task(
        self, worker: _Worker, func: Callable[..., Any], argument: bytes, batch: list[_QueuedJob], memory: int
    ) -> None:
        thread_count, vertex_count = 1, max((queued.job.vertex_count for queued in batch), default=0)
        if vertex_count > _MULTITHREADING_THRESHOLD:
            thread_count = self._cluster.choose_thread_count(vertex_count / self._total_vertex_count)
        future = self._cluster.submit(worker.address, func, self._serialize_context(thread_count), argument)
        worker.tasks.append(task := _Task(worker, future, batch, memory))
        future.add_done_callback(lambda _: self._finished_tasks.put(task))

    def _handle_finished_task(self, task: _Task) -> None:
        from distributed import KilledWorker

        worker = task.worker
        if task not in worker.tasks:
            return
        try:
            result = task.future.result()
        except (KilledWorker, CancelledError):
            self._handle_worker_loss(worker)
            return
        except Exception as error:
            if self._cluster.scheduler is None and isinstance(error, EngineError) and worker.pool:
                raise
            raise EngineError(f"worker {worker.address}: {error}") from error
        self._release_task(task)
        if isinstance(result, TaskResult):
            self._record_result(task, result)
        else:
            worker.pool, self._preflight_crash_count = result, 0

    def _record_result(self, task: _Task, result: TaskResult) -> None:
        self._outcomes += result.outcomes
        job_count = len(task.batch) - len(result.unreachable)
        self.finished_count += job_count
        if staged := list(self._stage_jobs(task.batch[index] for index in result.unreachable)):
            task.worker.can_read_sources = False
            self._queue.extendleft(staged)
        if job_count:
            # Later shapes are no larger. The growth is limited because cache hits make a task unusually fast.
            target_size = round(_SECONDS_PER_TASK * job_count / result.seconds)
            self._jobs_per_task = max(1, min(target_size, 2 * self._jobs_per_task, _MAX_JOBS_PER_TASK))

    def _handle_worker_loss(self, worker: _Worker) -> None:
        del self._workers[worker.address]
        if worker.pool is None:
            self._preflight_crash_count += 1
            if self._preflight_crash_count > _MAX_CRASH_COUNT * (len(self._workers) + 1):
                raise EngineError("workers keep crashing before any job; an operator may crash on import")
        for task in list(worker.tasks):
            self._release_task(task)
            future = task.future
            if not future.cancel() and not future.exception() and isinstance(future.result(), TaskResult):
                self._record_result(task, future.result())
                continue
            for queued in task.batch:
                if queued.crash_count + 1 < _MAX_CRASH_COUNT:
                    self._queue.appendleft(_QueuedJob(queued.job, queued.crash_count + 1))
                else:
                    self._fail_job(queued.job, f"it crashed {_MAX_CRASH_COUNT} workers, or ran out of memory")

    def _release_task(self, task: _Task) -> None:
        task.worker.tasks.remove(task)
        if task.worker.pool:
            self._reserved_bytes[task.worker.pool] -= task.memory

    def _fail_job(self, job: Job, reason: str) -> None:
        self._outcomes.append(Failure.from_message(job.name, job.file, reason))
        self.finished_count += 1
