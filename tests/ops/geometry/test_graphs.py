import numpy as np
import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from shape_engine.ops.geometry.graphs import (
    group_half_edges,
    label_components,
    list_half_edges,
    propagate_signs,
)


@pytest.mark.parametrize("edge_count", [0, 150, 400, 3000])
def test_component_labels_match_scipy(edge_count):
    sources, targets = np.random.default_rng(edge_count).integers(500, size=(2, edge_count))
    expected = connected_components(
        coo_array((np.ones(edge_count), (sources, targets)), (500, 500)), directed=False
    )[1]
    np.testing.assert_array_equal(label_components(500, sources, targets), expected)


def test_half_edges_are_grouped_by_undirected_edge():
    triangles = np.array([[0, 1, 2], [1, 0, 3], [0, 1, 70_000]], np.int32)
    edges = np.sort(np.column_stack(list_half_edges(triangles)))
    expected_edges, expected_sizes = np.unique(edges, axis=0, return_counts=True)
    order, starts, sizes = group_half_edges(triangles)
    np.testing.assert_array_equal(sizes, expected_sizes)
    np.testing.assert_array_equal(edges[order[starts]], expected_edges)
    np.testing.assert_array_equal(edges[order], np.repeat(expected_edges, sizes, axis=0))


def test_sign_propagation_overrules_the_weakest_vote_of_a_cycle():
    signs, labels = propagate_signs(4, np.array([0, 1, 0]), np.array([1, 2, 2]), np.array([3.0, -2.0, 1.0]))
    assert (signs[:3] * signs[0]).tolist() == [1, 1, -1]
    assert labels.tolist() == [0, 0, 0, 1]
