import numpy as np
import pytest
from scipy.sparse.csgraph import dijkstra

from shape_engine import Shape
from shape_engine.match.metrics import shortest_paths
from shape_engine.ops.geometry.graphs import build_edge_graph
from tests.support.shapes import concatenate_shapes, make_blob, make_rectangle


@pytest.mark.parametrize("hub_cost", [-1.0, 2.0, 1e9], ids=["hub labels", "automatic", "dijkstra"])
def test_both_methods_equal_scipy_with_several_components_and_a_zero_length_edge(monkeypatch, hub_cost):
    monkeypatch.setattr(shortest_paths, "_HUB_COST", hub_cost)
    shape = concatenate_shapes(make_blob(), make_rectangle(columns=9, rows=7), Shape([[0, 0, 9]]))
    shape.vertices[shape.faces[0, 0]] = shape.vertices[shape.faces[0, 1]]
    graph = build_edge_graph(shape.vertices, shape.faces)
    starts, ends = np.random.default_rng(0).integers(len(shape.vertices), size=(2, 20_000))
    actual = shortest_paths.compute_path_lengths(graph, starts, ends)
    np.testing.assert_allclose(actual, dijkstra(graph)[starts, ends], rtol=1e-12)
    assert len(shortest_paths.compute_path_lengths(graph, starts[:0], ends[:0])) == 0
