import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from shape_engine.errors import ShapeError
from shape_engine.io.limits import MAX_CONCAVE_CORNERS
from shape_engine.io.parsing.polygons import RaggedArray, triangulate
from tests.support.reader_cases import deterministic


def compute_signed_areas(points, ring, rotation=None):
    vertices = np.column_stack([points, np.zeros(len(points))])
    rotated = vertices if rotation is None else rotation.apply(vertices)
    a, b, c = vertices[triangulate(rotated, RaggedArray(np.array([len(ring)]), np.array(ring))).T]
    return np.cross(b - a, c - a)[:, 2] / 2


def make_star(radii):
    angles = np.arange(len(radii)) * 2 * np.pi / len(radii)
    return np.column_stack([np.cos(angles), np.sin(angles)]) * np.array(radii)[:, None]


@deterministic
@given(st.integers(4, 30), st.integers(0, 1000))
def test_no_triangle_of_a_concave_polygon_folds_over(count, seed):
    points = make_star(np.random.default_rng(seed).uniform(0.1, 1, count))
    areas = compute_signed_areas(points, range(count), Rotation.random(rng=seed))
    assert len(areas) == count - 2
    assert areas.min() > 0
    x, y = points.T
    shoelace_area = (x @ np.roll(y, -1) - y @ np.roll(x, -1)) / 2
    assert areas.sum() == pytest.approx(shoelace_area)


def test_a_hole_with_a_bridge_edge_stays_open():
    points = [[0, 0], [4, 0], [4, 4], [0, 4], [1, 1], [1, 3], [3, 3], [3, 1]]
    assert np.abs(compute_signed_areas(points, [0, 1, 2, 3, 0, 4, 5, 6, 7, 4])).sum() == 12


def test_collinear_corners_give_no_degenerate_triangle():
    assert compute_signed_areas([[0, 0], [1, 0], [2, 0], [2, 1], [0, 1]], range(5)).min() > 0


def test_an_oversized_concave_face_is_rejected():
    count = MAX_CONCAVE_CORNERS + 2
    with pytest.raises(ShapeError, match="exceeds the limit"):
        compute_signed_areas(make_star([1, 0.5] * (count // 2)), range(count))
