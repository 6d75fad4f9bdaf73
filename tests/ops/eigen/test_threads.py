import threading

import pytest
from threadpoolctl import threadpool_limits

from shape_engine.ops.eigen.threads import (
    MAX_SERIAL_SIZE,
    get_thread_count,
    limit_blas_threads,
    map_in_threads,
    run_task_graph,
)


def test_large_problem_uses_the_blas_thread_count():
    with threadpool_limits(3):
        with limit_blas_threads(3):
            pass
        assert (get_thread_count(MAX_SERIAL_SIZE), get_thread_count(MAX_SERIAL_SIZE + 1)) == (1, 3)
    with threadpool_limits(1):
        assert get_thread_count(10**6) == 1


def test_map_runs_concurrently_and_preserves_order():
    barrier = threading.Barrier(2, timeout=30)
    assert map_in_threads(2, lambda item: (barrier.wait(), item)[1], "abcd") == list("abcd")


@pytest.mark.parametrize("thread_count", [1, 2, 9])
def test_tasks_run_in_topological_order(thread_count):
    successors, finished = [[], [0], [0], [1, 2], [1], []], []
    run_task_graph(thread_count, finished.append, successors)
    assert sorted(finished) == list(range(6))
    assert all(
        finished.index(task) < finished.index(successor)
        for task in finished
        for successor in successors[task]
    )


@pytest.mark.parametrize("failing_task", range(3))
def test_task_error_propagates_without_deadlock(failing_task):
    with pytest.raises(ZeroDivisionError):
        run_task_graph(4, lambda task: 1 / (task - failing_task), [[2], [2], []])
