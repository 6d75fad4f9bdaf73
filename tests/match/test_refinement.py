from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array
from scipy.spatial.transform import Rotation

from shape_engine import Shape, match
from shape_engine.errors import ShapeError, UsageError
from shape_engine.match import REFINEMENTS, SurfaceMap, refine, refined_map
from shape_engine.match.refinement.assignment import solve_assignment
from tests.support.maps import (
    compute_mean_error,
    corrupt_map,
    describe_shape,
    make_complete_pair,
    make_partial_pair,
    with_labels,
)
from tests.support.shapes import concatenate_shapes, make_blob, make_sphere, make_tetrahedron

each_method = pytest.mark.parametrize("method", REFINEMENTS[1:])


@each_method
def test_refinement_reduces_the_error_of_a_corrupted_map_at_any_scale(method):
    source, target, expected = make_complete_pair()
    initial = corrupt_map(expected, 642)
    initial_error = compute_mean_error(target, initial.targets, expected)
    actual = refine(source, target, initial, method)
    assert compute_mean_error(target, actual.targets, expected) < initial_error / 3
    assert ((actual.confidence >= 0) & (actual.confidence <= 1)).all()
    np.testing.assert_array_equal(initial.targets, corrupt_map(expected, 642).targets)
    scaled = refine(source, make_complete_pair(1e4)[1], initial, method)
    assert np.mean(scaled.targets == actual.targets) > 0.99


@each_method
def test_partial_shape_is_refined_as_source_and_as_target(method):
    part, complete, expected = make_partial_pair()
    initial = corrupt_map(expected, 642)
    initial_error = compute_mean_error(complete, initial.targets, expected)
    forward = refine(part, complete, initial, method)
    assert compute_mean_error(complete, forward.targets, expected) < initial_error / 2
    backward = refined_map(
        with_labels(complete, np.arange(642), 642), with_labels(part, expected, 642), method
    )
    assert compute_mean_error(part, backward.targets[expected], np.arange(len(expected))) < 0.04
    assert backward.confidence[expected].mean() > 2 * np.delete(backward.confidence, expected).mean()


@each_method
def test_maps_from_labels_and_from_descriptors_are_refined(method):
    source, target, expected = make_complete_pair()
    labels, descriptors = corrupt_map(expected, 642).targets, np.random.default_rng(0).normal(size=(642, 8))
    initial_error = compute_mean_error(target, labels, expected)
    for pair in (
        (with_labels(source, labels, 642), with_labels(target, np.arange(642), 642)),
        (replace(source, descriptors=descriptors[labels]), replace(target, descriptors=descriptors)),
    ):
        assert compute_mean_error(target, refined_map(*pair, method).targets, expected) < initial_error / 3


@each_method
@pytest.mark.parametrize(
    "shape",
    [
        make_tetrahedron(),
        Shape(make_blob().vertices),
        concatenate_shapes(make_blob(0, 2), Shape(make_sphere(1).vertices + 3, make_sphere(1).faces)),
    ],
    ids=["tetrahedron", "point cloud", "two components"],
)
def test_identity_map_is_preserved(method, shape):
    described = describe_shape(shape)
    identity = np.arange(len(described.surface.vertices))
    actual = refine(described, described, SurfaceMap(identity, np.ones(len(identity))), method)
    assert compute_mean_error(described, actual.targets, identity) < 0.01


@each_method
def test_constant_map_with_zero_confidence_gives_a_valid_map(method):
    source, target, _ = make_complete_pair()
    actual = refine(source, target, SurfaceMap(np.zeros(642, int), np.zeros(642)), method)
    assert set(actual.targets) <= set(range(642))
    assert not actual.confidence.any()


def test_pmf_is_exact_on_a_shared_triangulation():
    source, target, expected = make_complete_pair()
    vertices = source.surface.vertices
    jittered = match.nearest_rows(vertices + np.random.default_rng(0).normal(0, 0.02, (642, 3)), vertices)
    assert np.mean(jittered == np.arange(642)) < 0.6
    actual = refine(source, target, corrupt_map(expected[jittered], 642), "pmf")
    np.testing.assert_array_equal(actual.targets, expected)


def test_pmf_does_not_force_a_bijection_between_different_samplings():
    sphere = make_sphere()
    shifted = sphere.vertices + np.array([0.6, 0, 0])
    nonuniform = np.random.default_rng(0).permutation(shifted / np.linalg.norm(shifted, axis=1)[:, None])
    source, target = describe_shape(sphere), describe_shape(Shape(nonuniform))
    expected = match.nearest_rows(source.surface.vertices, target.surface.vertices)
    actual = match.product_manifold_filter(expected, source.surface, target.surface)
    assert compute_mean_error(target, actual, expected) < 0.02


def test_pmf_corrects_a_patch_that_is_rotated_by_a_symmetry_of_the_mesh():
    source, target, expected = make_complete_pair()
    points = make_sphere().vertices
    rotation = match.nearest_rows(Rotation.from_rotvec(0.8 * np.pi * points[0]).apply(points), points)
    patch_rotation = np.where(points @ points[0] > 0.75, rotation, np.arange(642))
    actual = refine(source, target, SurfaceMap(expected[patch_rotation], np.ones(642)), "pmf")
    np.testing.assert_array_equal(actual.targets, expected)


def test_auction_is_within_epsilon_per_row_of_the_optimal_assignment():
    rng = np.random.default_rng(0)
    gains = rng.random((60, 50)) * (rng.random((60, 50)) < 0.1)
    columns = solve_assignment(csr_array(gains), 1e-4)
    rows = np.flatnonzero(columns >= 0)
    assert len(set(columns[rows])) == len(rows)
    expected = gains[linear_sum_assignment(-gains)].sum()
    assert gains[rows, columns[rows]].sum() == pytest.approx(expected, abs=60e-4)


def test_repair_changes_only_outliers_and_their_neighbours():
    part, complete, expected = make_partial_pair()
    corrupted = expected.copy()
    corrupted[[40, 200]] = np.setdiff1d(np.arange(642), expected)[[0, 1]]
    outliers = match.map_outliers(corrupted, part.surface, complete.surface)
    assert outliers[[40, 200]].all()
    assert outliers.sum() <= 14
    actual = refine(part, complete, SurfaceMap(corrupted, np.ones(len(expected))), "repair")
    np.testing.assert_array_equal(actual.targets, expected)


def test_only_candidate_refinements_apply_between_partial_shapes():
    part, _, ground_truth = make_partial_pair()
    identity = SurfaceMap(np.arange(len(ground_truth)), np.ones(len(ground_truth)))
    with pytest.raises(ShapeError, match="zoomout needs a complete shape, but both are partial"):
        refine(part, part, identity, "zoomout")
    for method in match.list_candidate_refinements(part, part):
        assert compute_mean_error(part, refine(part, part, identity, method).targets, identity.targets) < 0.01


def test_invalid_arguments_are_rejected():
    part, complete, targets = make_partial_pair()
    confidence = np.ones(len(targets))
    with pytest.raises(UsageError, match="Did you mean 'regularised'"):
        refine(part, complete, SurfaceMap(targets, confidence), "regularized")
    with pytest.raises(UsageError, match=f"expected {len(targets)} entries"):
        refine(part, complete, SurfaceMap(targets[1:], confidence), "pmf")
    for invalid_targets in (targets + 600, targets - 600, targets.astype(float)):
        with pytest.raises(UsageError, match="expected integers from 0 to 641"):
            refine(part, complete, SurfaceMap(invalid_targets, confidence), "pmf")
