"""The partition of the elimination tree into subtrees, and their parallel schedule.

A subtree here is a connected set of nodes, without the subtrees below it. It depends only on its descendants.
"""

from collections.abc import Callable

import numpy as np

from ...core.arrays import Array
from ...core.jit import kernel
from ..threads import run_task_graph

# The tree is cut below each node that has several children with at least this fraction of the factor.
_MIN_SUBTREE_FRACTION = 1 / 200
_TASKS_PER_THREAD = 4


def partition_tree(parents: Array, sizes: Array, can_be_root: Array) -> tuple[Array, Array]:
    """Partition a forest into subtrees. The last subtree contains the remainder of every tree.

    Args:
        parents: (nodes,) each node's parent, which has a higher index, or -1.
        sizes: (nodes,) the weight of each node.
        can_be_root: (nodes,) whether a node may be the root of a subtree.

    Returns:
        The subtree of each node (nodes,), and the parent of each subtree except the last (subtrees - 1,).
        A parent has a higher index than its children.
    """
    n = len(parents)
    parents = np.where(parents < 0, n, parents)
    totals, large_children, roots = np.append(sizes, 0), np.zeros(n + 1, np.int64), np.full(n + 1, n)
    _find_roots(parents, can_be_root, _MIN_SUBTREE_FRACTION * sizes.sum(), totals, large_children, roots)
    is_root = roots == np.arange(n + 1)
    subtree_of = (np.cumsum(is_root) - 1)[roots]
    return subtree_of[:-1], subtree_of[parents[is_root[:-1]]]


@kernel(_nrt=False)
def _find_roots(
    parents: Array, can_be_root: Array, min_size: float, totals: Array, large_children: Array, roots: Array
) -> None:
    """Write the root of each node's subtree to `roots`. `totals` accumulates the sizes of descendants."""
    for node in range(len(parents)):
        totals[parents[node]] += totals[node]
        large_children[parents[node]] += totals[node] >= min_size
    for node in range(len(parents) - 1, -1, -1):
        roots[node] = roots[parents[node]]
        if totals[node] >= min_size and large_children[parents[node]] > 1:
            if can_be_root[node]:
                roots[node] = node
            else:
                # Defer the cut to this node's children.
                large_children[node] = 2


class Schedule:
    """Groups subtrees into tasks, and runs a job on each task's subtree indices (s,), which are ascending.

    Args:
        parents: (subtrees - 1,) the parent of each subtree except the last.
        costs: (subtrees,) their relative running times, for load balancing.
        thread_count: The number of threads.
    """

    def __init__(self, parents: Array, costs: Array, thread_count: int) -> None:
        self._thread_count = thread_count if len(parents) else 1
        self._subtrees = np.arange(len(costs))
        if self._thread_count == 1:
            return
        totals = costs.astype(float)
        for subtree, parent in enumerate(parents):
            totals[parent] += totals[subtree]
        # A cheap subtree forms one task with all its descendants. A task is identified by its root subtree.
        is_cheap, task_of = totals <= totals[-1] / (_TASKS_PER_THREAD * thread_count), self._subtrees.copy()
        path_costs = np.where(is_cheap, totals, costs)
        for subtree, parent in reversed(list(enumerate(parents))):
            path_costs[subtree] += path_costs[parent]
            if is_cheap[parent]:
                task_of[subtree] = task_of[parent]
        roots = np.unique(task_of)
        edges = [(root, parents[root]) for root in roots[:-1]]

        def plan_tasks(priority: Array, edges: list[tuple[int, int]]) -> tuple[list[Array], list[list[int]]]:
            order = roots[np.argsort(-priority[roots])]
            indices = {root: index for index, root in enumerate(order)}
            successors: list[list[int]] = [[] for _ in order]
            for source, target in edges:
                successors[indices[source]].append(indices[target])
            return [np.flatnonzero(task_of == root) for root in order], successors

        self._bottom_up = plan_tasks(path_costs, edges)
        self._top_down = plan_tasks(totals, [(parent, root) for root, parent in edges])

    def run_bottom_up(self, job: Callable[[Array], None]) -> None:
        """Process each subtree after its descendants."""
        self._run(job, *self._bottom_up) if self._thread_count > 1 else job(self._subtrees)

    def run_top_down(self, job: Callable[[Array], None]) -> None:
        """Process each subtree after its ancestors. `job` must iterate over its indices in reverse."""
        self._run(job, *self._top_down) if self._thread_count > 1 else job(self._subtrees)

    def _run(self, job: Callable[[Array], None], tasks: list[Array], successors: list[list[int]]) -> None:
        run_task_graph(self._thread_count, lambda index: job(tasks[index]), successors)
