"""A fill-reducing elimination order: approximate minimum mean fill.

The quotient graph and degree bounds are those of Amestoy, Davis and Duff, "An approximate minimum degree
ordering algorithm" (1996); pivots are selected by the mean fill of Rothberg and Eisenstat, "Node selection
strategies for bottom-up sparse matrix ordering" (1998). A node starts as a variable. Once eliminated it is
an element, which represents the clique of fill among its neighbours. Indistinguishable variables, which have
equal adjacency lists, merge into a supervariable. The front is the set of variables adjacent to the pivot.
"""

from typing import Any, NamedTuple

import numpy as np

from ...core.arrays import Array
from ...core.jit import kernel

_NONE = -1
_NODE = np.dtype(
    [
        ("start", np.int64),  # in `lists`: a variable's elements and then variables, or an element's members
        ("length", np.int32),
        ("element_count", np.int32),
        ("weight", np.int32),  # a supervariable's vertex count; negated in the front, 0 once it is removed
        ("degree", np.int32),  # a variable's degree bound; an element's vertex count, 0 once absorbed
        ("external", np.int32),  # the number of an element's vertices outside the front
        ("pivot", np.int32),  # the pivot for which `external` is valid
        ("bucket", np.int32),  # in the priority queue or, while in the front, in the hash table
        ("previous", np.int32),  # the links of the bucket's list
        ("next", np.int32),
        ("next_merged", np.int32),  # the link of the circular list of a supervariable's vertices
        ("step", np.int32),  # the step at which an element's last vertex was eliminated
        ("mark", np.int64),
    ],
    align=True,
)


class Elimination(NamedTuple):
    """An elimination order and its assembly tree, indexed by step."""

    vertices: Array  # (n,) the eliminated vertex
    parents: Array  # (n,) the step that absorbs its element, or n for a root
    column_counts: Array  # (n,) the size of its element: the nonzeros below the diagonal in its column of L


def compute_elimination_order(indptr: Array, indices: Array) -> Elimination:
    """Compute a fill-reducing order for the symmetric CSR pattern with `indptr` (n + 1,) and `indices`."""
    n = len(indptr) - 1
    # Unabsorbed elements never exceed the graph in size, so twice that size plus one front is enough space.
    lists = np.empty(3 * len(indices) + n, np.uint32)
    result = Elimination(np.empty(n, np.int32), np.full(n, n, np.int32), np.zeros(n, np.int32))
    queue, table = np.full((2, n + 1), _NONE, np.int32)
    _eliminate(indptr, indices, np.zeros(n, _NODE), lists, queue, table, *result)
    return result


@kernel(_nrt=False)
def _eliminate(
    indptr: Array,
    indices: Array,
    nodes: Any,
    lists: Array,
    queue: Array,
    table: Array,
    vertices: Array,
    parents: Array,
    column_counts: Array,
) -> None:
    """`queue` buckets the variables by fill score, and `table` by the hash of their adjacency lists."""
    step_count = _init_graph(indptr, indices, nodes, lists, queue, vertices)
    step, min_bucket, free_start = 0, 0, len(indices)
    while step < step_count:
        while queue[min_bucket] == _NONE:
            min_bucket += 1
        if free_start + step_count > len(lists):
            free_start = _compact_lists(nodes, lists, vertices[:step], len(indices))
        pivot = queue[min_bucket]
        end = _gather_front(nodes, lists, queue, pivot, free_start, step, parents)
        front = lists[free_start:end]
        _count_external_vertices(nodes, lists, pivot, front)
        _prune_lists(nodes, lists, table, pivot, front, step, parents)
        _merge_indistinguishable(nodes, lists, table, front, pivot)

        # The pivot becomes an element, and each of its vertices takes one step.
        element = nodes[pivot]
        element.start, element.length, element.degree = free_start, 0, 0
        for member in front:
            if nodes[member].weight:
                element.degree -= nodes[member].weight
                front[element.length] = member
                element.length += 1
        free_start += element.length
        vertex = pivot
        for remaining in range(-element.weight - 1, -1, -1):
            vertices[step], column_counts[step] = vertex, element.degree + remaining
            if remaining:
                parents[step] = step + 1
            vertex, step = nodes[vertex].next_merged, step + 1
        element.weight, element.step = 0, step - 1

        # Requeue the front by mean fill. Edges inside the new element exist already, so they are not fill.
        for member in front[: element.length]:
            node = nodes[member]
            node.weight = -node.weight
            front_degree = element.degree - node.weight
            node.degree = min(node.degree + front_degree, step_count - step - node.weight)
            fill = (float(node.degree) ** 2 - float(front_degree) ** 2) / node.weight
            node.bucket = min(int(2 * np.sqrt(max(fill, 0.0))), step_count)
            _push_node(nodes, queue, member)
            min_bucket = min(min_bucket, node.bucket)


@kernel(_nrt=False)
def _init_graph(
    indptr: Array, indices: Array, nodes: Any, lists: Array, queue: Array, vertices: Array
) -> int:
    """Queue the vertices and return their count. Dense rows would cost quadratic time, so they go last."""
    count = len(nodes)
    for vertex in range(len(nodes) - 1, -1, -1):
        node = nodes[vertex]
        node.start, node.next_merged, node.pivot = indptr[vertex], vertex, _NONE
        if indptr[vertex + 1] - node.start > 10 * np.sqrt(len(nodes)):
            count -= 1
            vertices[count] = vertex
            continue
        for entry in range(node.start, indptr[vertex + 1]):
            if indices[entry] != vertex:
                lists[node.start + node.length] = indices[entry]
                node.length += 1
        node.weight, node.degree, node.bucket = 1, node.length, min(2 * node.length, len(nodes))
        _push_node(nodes, queue, vertex)
    return count


@kernel(_nrt=False)
def _push_node(nodes: Any, buckets: Array, index: int) -> None:
    node = nodes[index]
    node.previous, node.next = _NONE, buckets[node.bucket]
    if node.next != _NONE:
        nodes[node.next].previous = index
    buckets[node.bucket] = index


@kernel(_nrt=False)
def _move_to_front(nodes: Any, queue: Array, node: Any) -> None:
    """Unlink a variable from the queue, and negate its weight to mark it as a member of the front."""
    node.weight = -node.weight
    if node.next != _NONE:
        nodes[node.next].previous = node.previous
    if node.previous != _NONE:
        nodes[node.previous].next = node.next
    else:
        queue[node.bucket] = node.next


@kernel(_nrt=False)
def _merge_variables(principal: Any, other: Any) -> None:
    principal.weight, other.weight, other.degree = principal.weight + other.weight, 0, 0
    principal.next_merged, other.next_merged = other.next_merged, principal.next_merged


@kernel(_nrt=False)
def _gather_front(
    nodes: Any, lists: Array, queue: Array, pivot: int, end: int, step: int, parents: Array
) -> int:
    """Append the pivot's neighbours at `lists[end]`, absorb its elements, and return the new end."""
    node = nodes[pivot]
    _move_to_front(nodes, queue, node)
    for i in range(node.element_count + 1):
        start, stop = node.start + node.element_count, node.start + node.length
        if i < node.element_count:
            element = nodes[lists[node.start + i]]
            start, stop = element.start, element.start + element.length
            element.degree, parents[element.step] = 0, step
        for member in lists[start:stop]:
            if nodes[member].weight > 0:
                _move_to_front(nodes, queue, nodes[member])
                lists[end] = member
                end += 1
    return end


@kernel(_nrt=False)
def _count_external_vertices(nodes: Any, lists: Array, pivot: int, front: Array) -> None:
    """Set `external` to |L_e - L_p| for each element e that is adjacent to the front L_p."""
    for member in front:
        node = nodes[member]
        for index in lists[node.start : node.start + node.element_count]:
            element = nodes[index]
            element.external = (element.external if element.pivot == pivot else element.degree) + node.weight
            element.pivot = pivot


@kernel(_nrt=False)
def _prune_lists(
    nodes: Any, lists: Array, table: Array, pivot: int, front: Array, step: int, parents: Array
) -> None:
    """In each member's list, replace the nodes that the new element covers by `pivot`, and hash the list."""
    for member in front:
        node = nodes[member]
        adjacent = lists[node.start : node.start + node.length]
        length, degree, checksum = 0, 0, 0
        for index in adjacent[: node.element_count]:
            element = nodes[index]
            if element.external > 0 and element.degree:
                adjacent[length] = index
                length, degree, checksum = length + 1, degree + element.external, checksum + index
            elif element.degree:
                # Aggressive absorption: the element is a subset of the front.
                element.degree, parents[element.step] = 0, step
        element_count = length
        for index in adjacent[node.element_count :]:
            if nodes[index].weight > 0:
                adjacent[length] = index
                length, degree, checksum = length + 1, degree + nodes[index].weight, checksum + index
        if not length:
            # Mass elimination: the member has no neighbour outside the front.
            _merge_variables(nodes[pivot], node)
            continue
        adjacent[length], adjacent[element_count] = adjacent[element_count], pivot
        node.element_count, node.length, node.degree = element_count + 1, length + 1, min(node.degree, degree)
        node.bucket = min(checksum & 1023, len(nodes))
        _push_node(nodes, table, member)


@kernel(_nrt=False)
def _merge_indistinguishable(nodes: Any, lists: Array, table: Array, front: Array, pivot: int) -> None:
    """Merge the members of the front that have equal adjacency lists, and clear the hash table."""
    for member in front:
        node = nodes[member]
        if not node.weight:
            continue
        table[node.bucket] = _NONE
        if node.next == _NONE:
            continue
        mark = (np.int64(member) << 32) + pivot + 1
        for index in lists[node.start : node.start + node.length]:
            nodes[index].mark = mark
        candidate = node.next
        while candidate != _NONE:
            other = nodes[candidate]
            is_equal = other.weight != 0 and other.length == node.length
            for index in lists[other.start : other.start + other.length * is_equal]:
                is_equal &= nodes[index].mark == mark
            if is_equal:
                _merge_variables(node, other)
            candidate = other.next


@kernel(_nrt=False)
def _compact_lists(nodes: Any, lists: Array, eliminated: Array, free_start: int) -> int:
    """Move the lists of the unabsorbed elements down to `free_start`, and return their end."""
    for vertex in eliminated:
        element = nodes[vertex]
        if element.degree:
            for i in range(element.length):
                lists[free_start + i] = lists[element.start + i]
            element.start, free_start = free_start, free_start + element.length
    return free_start
