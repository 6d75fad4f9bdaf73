"""Thread parallelism. Work is partitioned independently of the thread count, so results are too."""

import os
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from itertools import count
from queue import PriorityQueue
from typing import Any

from threadpoolctl import ThreadpoolController

# Up to this many vertices, waking a thread takes about as long as its portion of the work.
MAX_SERIAL_SIZE = 20_000
_STOP = -1

_blas_lock = threading.Lock()


def get_thread_count(vertex_count: int) -> int:
    """Return 1 for a small problem, and otherwise the BLAS thread limit, which worker processes lower."""
    if vertex_count <= MAX_SERIAL_SIZE:
        return 1
    with _blas_lock:
        return min((int(library["num_threads"]) for library in _get_blas_controller().info()), default=1)


@contextmanager
def limit_blas_threads(thread_count: int) -> Iterator[None]:
    """Limit BLAS to one thread within the context, if the solver's `thread_count` exceeds 1.

    Multithreaded BLAS rounds differently, and its idle threads spin-wait on cores that the solver needs.
    """
    if thread_count == 1:
        yield
    else:
        with _blas_lock, _get_blas_controller().limit(limits=1):
            yield


def map_in_threads[Item, Value](
    thread_count: int, job: Callable[[Item], Value], items: Sequence[Item]
) -> list[Value]:
    """Return `[job(item) for item in items]`, computed on up to `thread_count` threads.

    The calling thread is one of them, so the call completes even if the thread pool is saturated.
    """
    if thread_count == 1:
        return list(map(job, items))
    results: list[Any] = [None] * len(items)
    indices = count()

    def run_worker() -> None:
        while (index := next(indices)) < len(items):
            results[index] = job(items[index])

    futures = [_get_pool(os.getpid()).submit(run_worker) for _ in range(min(thread_count, len(items)) - 1)]
    try:
        run_worker()
    finally:
        started = [future for future in futures if not future.cancel()]
        wait(started)
    for future in started:
        future.result()
    return results


def run_task_graph(thread_count: int, job: Callable[[int], None], successors: list[list[int]]) -> None:
    """Call `job(i)` for every task i of a directed acyclic graph, and re-raise any exception.

    Args:
        thread_count: The number of threads.
        job: Runs one task. Among the tasks that are ready, the lowest index starts first.
        successors: For each task, the tasks that must wait for it.
    """
    in_degrees = Counter(successor for task_successors in successors for successor in task_successors)
    ready: PriorityQueue[int] = PriorityQueue()
    for index in range(len(successors)):
        if not in_degrees[index]:
            ready.put(index)
    # `next` on an itertools.count is atomic, so these counters need no lock.
    predecessor_counters, finished_counter = [count(1) for _ in successors], count(1)

    def run_worker(_: int) -> None:
        try:
            while (index := ready.get()) != _STOP:
                job(index)
                for successor in successors[index]:
                    if next(predecessor_counters[successor]) == in_degrees[successor]:
                        ready.put(successor)
                if next(finished_counter) == len(successors):
                    return
        finally:
            ready.put(_STOP)

    map_in_threads(thread_count, run_worker, range(thread_count))


@cache
def _get_blas_controller() -> Any:
    return ThreadpoolController().select(user_api="blas")


@cache
def _get_pool(process_id: int) -> ThreadPoolExecutor:
    """Cached by `process_id`, because threads do not survive a fork."""
    return ThreadPoolExecutor(os.cpu_count(), "eigen")
