from functools import cache

import numpy as np
import pytest

from shape_engine import Shape
from shape_engine.errors import ShapeError
from shape_engine.match import nearest_rows, unlearned_map
from shape_engine.ops.geometry.geodesics.solver import Metric
from shape_engine.samples import load_bodies
from tests.support.maps import compute_mean_error, describe_shape, make_complete_pair, make_partial_pair
from tests.support.shapes import apply_random_transform, make_blob, make_tetrahedron


@cache
def load_body(index):
    return describe_shape(load_bodies()[f"body_{index:03}"])


def test_bodies_in_different_poses_match_without_a_left_right_flip():
    shape, order = apply_random_transform(load_bodies()["body_028"], scale=100)
    target = describe_shape(shape)
    assert compute_mean_error(target, unlearned_map(load_body(2), target).targets, np.argsort(order)) < 0.05


def test_landmarks_on_the_extremities_match_bodies_of_very_different_proportions():
    extremities = Metric(load_body(2).surface, "edges").sample_vertices(5)[0]
    actual = unlearned_map(load_body(2), load_body(65), np.column_stack([extremities, extremities]))
    assert compute_mean_error(load_body(65), actual.targets, np.arange(6890)) < 0.05


def test_point_cloud_matches_mesh():
    _, target, expected = make_complete_pair()
    actual = unlearned_map(describe_shape(Shape(make_blob(0).vertices)), target)
    assert compute_mean_error(target, actual.targets, expected) < 0.03


def test_landmarks_can_specify_an_orientation_reversing_map():
    source = make_complete_pair()[0]
    mirrored = describe_shape(Shape(make_blob(1).vertices * [-1, 1, 1], make_blob(1).faces))
    landmarks = nearest_rows(np.vstack([np.eye(3), -np.eye(3)]), source.surface.vertices)
    actual = unlearned_map(source, mirrored, np.column_stack([landmarks, landmarks]))
    assert compute_mean_error(mirrored, actual.targets, np.arange(642)) < 0.02
    np.testing.assert_array_equal(actual.targets[landmarks], landmarks)
    np.testing.assert_array_equal(actual.confidence[landmarks], 1)


def test_partial_and_tiny_shapes_are_rejected():
    part, complete, _ = make_partial_pair()
    with pytest.raises(ShapeError, match=r'two complete shapes.*`scale="area"`'):
        unlearned_map(part, complete)
    with pytest.raises(ShapeError, match="needs 50 vertices; one shape has 4"):
        unlearned_map(describe_shape(make_tetrahedron()), complete)
