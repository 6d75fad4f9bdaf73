import numpy as np
import pytest
from scipy.sparse.csgraph import dijkstra

import shape_engine as se
from shape_engine import Shape
from shape_engine.errors import UsageError
from shape_engine.match.metrics.geodesic_error import ErrorProtocol, GeodesicErrorMetric, geodesic_errors
from shape_engine.ops.geometry.graphs import build_edge_graph
from tests.support.shapes import concatenate_shapes, make_blob, make_rectangle, make_sphere


def test_errors_are_shortest_edge_paths_divided_by_sqrt_area():
    surface = se.compute(make_blob(), "surface")
    predicted, ground_truth = np.random.default_rng(0).integers(642, size=(2, 3000))
    distances = dijkstra(build_edge_graph(surface.vertices, surface.faces))
    expected = distances[predicted, ground_truth] / np.sqrt(surface.area)
    np.testing.assert_allclose(geodesic_errors(surface, predicted, ground_truth), expected, rtol=1e-12)


def test_match_on_another_component_has_the_maximum_error():
    sphere = make_sphere(2)
    surface = se.compute(concatenate_shapes(sphere, Shape(sphere.vertices + 2, sphere.faces)), "surface")
    errors = geodesic_errors(surface, np.arange(324), np.zeros(324, int))
    # The bounding box is a cube of side 4, and its diagonal exceeds a sphere's geodesic diameter.
    np.testing.assert_allclose(errors[162:], 4 * 3**0.5 / np.sqrt(surface.area))
    assert errors[162:].min() >= errors[:162].max() > errors[0] == 0


@pytest.mark.parametrize(
    ("geodesics", "over", "expected"),
    [
        ("edges", "area", 7 / 12**0.5),
        ("edges", "diameter", 1),
        ("exact", "area", 5 / 12**0.5),
        ("exact", "diameter", 1),
    ],
)
def test_protocols_on_a_rectangle(geodesics, over, expected):
    surface = se.compute(make_rectangle(4.0, 3.0, 5, 4), "surface")
    # Opposite corners. The diagonal edges all run in the other direction, so they shorten no path.
    actual = geodesic_errors(surface, np.array([4]), np.array([15]), ErrorProtocol(geodesics, over))
    assert actual == pytest.approx([expected])


def test_unknown_protocol_is_rejected():
    with pytest.raises(UsageError, match=r"'edge' for `geodesics`\. Did you mean 'edges'"):
        ErrorProtocol("edge")
    with pytest.raises(UsageError, match=r"'volume' for `over`\. Choose from: area, diameter"):
        ErrorProtocol(over="volume")


def test_symmetric_errors_are_the_minimum_over_both_matches():
    metric = GeodesicErrorMetric(se.compute(make_sphere(), "surface"))
    predicted, ground_truth, symmetric = np.random.default_rng(0).integers(642, size=(3, 2000))
    errors = metric.compute_errors(predicted, ground_truth)
    expected = np.minimum(errors, metric.compute_errors(predicted, symmetric))
    actual = metric.compute_symmetric_errors(predicted, symmetric, errors)
    np.testing.assert_allclose(actual, expected, rtol=1e-12)
