import numpy as np
import pytest
from scipy.spatial.distance import cdist

from shape_engine import match
from shape_engine.errors import UsageError
from shape_engine.match.functional_maps.spectra import load_spectrum
from tests.support.maps import compute_mean_error, describe_shape, make_complete_pair
from tests.support.shapes import apply_random_transform, make_blob, make_sphere


def load_pair_spectra(size=128):
    source, target, ground_truth = make_complete_pair()
    return load_spectrum(source).truncate(size), load_spectrum(target).truncate(size), ground_truth


def test_isometry_is_a_diagonal_of_signs_and_converts_back():
    copy, order = apply_random_transform(make_blob())
    source, target = (load_spectrum(describe_shape(shape)).truncate(30) for shape in (copy, make_blob()))
    matrix = match.functional_map(order, source.vectors, target.vectors, source.mass)
    np.testing.assert_allclose(abs(matrix), np.eye(30), atol=2e-3)
    np.testing.assert_array_equal(match.vertex_map(matrix, source.vectors, target.vectors), order)


def test_zoomout_equals_the_published_algorithm():
    (_, source, mass), (_, target, _), ground_truth = load_pair_spectra()
    matrix = initial = match.functional_map(ground_truth, source[:, :6], target[:, :6], mass)
    for size in range(6, 31, 2):
        expected_matrix = matrix
        expected_targets = cdist(source[:, :size], target[:, :size] @ matrix.T).argmin(axis=1)
        matrix = (source[:, : size + 2].T * mass) @ target[expected_targets, : size + 2]
    actual_matrix, actual_targets = match.zoomout(initial, source, target, mass, 30, 2)
    np.testing.assert_array_equal(actual_targets, expected_targets)
    np.testing.assert_allclose(actual_matrix, expected_matrix, atol=1e-5)


def test_oversized_functional_maps_are_rejected():
    source, target, _ = load_pair_spectra()
    with pytest.raises(UsageError, match=r"`size` is 200.*128 and 128 eigenvectors"):
        match.zoomout(np.eye(6), source.vectors, target.vectors, source.mass, 200)
    with pytest.raises(UsageError, match=r"`matrix` is \(130, 6\); expected at most \(128, 128\)"):
        match.vertex_map(np.eye(130, 6), source.vectors, target.vectors)
    with pytest.raises(UsageError, match="65 x 65; with `commuting`, the limit is 64 x 64"):
        match.fit_functional_map(np.eye(65), np.eye(65), commuting=[(np.eye(65), np.eye(65))])


def test_icp_recovers_an_orthogonal_map_from_a_noisy_one():
    (_, source, mass), (_, target, _), ground_truth = load_pair_spectra(16)
    noisy = match.functional_map(ground_truth, source, target, mass)
    noisy += 0.2 * np.random.default_rng(0).normal(size=(16, 16))
    refined = match.spectral_icp(noisy, source, target, mass)
    np.testing.assert_allclose(refined @ refined.T, np.eye(16), atol=1e-9)
    error_before, error_after = (
        compute_mean_error(make_complete_pair()[1], match.vertex_map(matrix, source, target), ground_truth)
        for matrix in (noisy, refined)
    )
    assert error_after < error_before / 3


@pytest.mark.parametrize("operator_count", [0, 2])
def test_fit_minimizes_the_documented_energy(operator_count):
    rng = np.random.default_rng(0)
    source, target, prior = rng.normal(size=(4, 7)), rng.normal(size=(5, 7)), rng.normal(size=(4, 5))
    penalties = rng.random((4, 5))
    commuting = [(rng.normal(size=(4, 4)), rng.normal(size=(5, 5))) for _ in range(operator_count)]

    def compute_residuals(c):
        terms = [c @ target - source, penalties**0.5 * c, c - prior, *(s @ c - c @ t for s, t in commuting)]
        return np.concatenate([term.ravel() for term in terms])

    at_zero = compute_residuals(np.zeros((4, 5)))
    jacobian = np.column_stack([compute_residuals(unit.reshape(4, 5)) - at_zero for unit in np.eye(20)])
    actual = match.fit_functional_map(source, target, penalties, prior=prior, commuting=commuting)
    np.testing.assert_allclose(actual.ravel(), np.linalg.lstsq(jacobian, -at_zero)[0], atol=1e-8)


def test_laplacian_penalties_sum_to_the_commutator_norm():
    source, target = np.array([0.0, 1, 3]), np.array([0.0, 2, 4, 5])
    matrix = np.random.default_rng(0).normal(size=(3, 4))
    expected = np.linalg.norm(np.diag(source) @ matrix - matrix @ np.diag(target)) ** 2 / 5**2
    assert (match.laplacian_penalties(source, target) * matrix**2).sum() == pytest.approx(expected)


def test_orientation_operator_of_height_on_a_sphere_is_a_rotation():
    sphere = make_sphere()
    coordinates = sphere.vertices * (3 / (4 * np.pi)) ** 0.5
    operator = match.orientation_operators(sphere.vertices[:, 2:], coordinates, sphere.faces)[0]
    # normal . (grad z x grad x) = y
    np.testing.assert_allclose(operator, [[0, -1, 0], [1, 0, 0], [0, 0, 0]], atol=0.02)
    mirrored = match.orientation_operators(sphere.vertices[:, 2:], coordinates, sphere.faces[:, ::-1])[0]
    np.testing.assert_allclose(mirrored, -operator, atol=1e-12)


def test_landmarks_alone_determine_a_functional_map():
    source, target, expected = load_pair_spectra()
    landmarks, times = np.arange(12), np.array([0.005, 0.02, 0.08])
    functions = [
        match.coefficients(match.landmark_functions(vertices, values, vectors, times), vectors[:, :9], mass)
        for vertices, (values, vectors, mass) in ((landmarks, source), (expected[landmarks], target))
    ]
    actual = match.vertex_map(match.fit_functional_map(*functions), source.vectors, target.vectors)
    assert compute_mean_error(make_complete_pair()[1], actual, expected) < 0.02


def test_regularization_imposes_a_known_symmetry():
    sphere = describe_shape(make_sphere(2))
    spectrum, vertices = load_spectrum(sphere).truncate(9), sphere.surface.vertices
    mirror = match.nearest_rows(vertices * [-1, 1, 1], vertices)
    prior, empty = np.random.default_rng(0).normal(size=(9, 9)), np.empty((162, 0))
    actual = match.regularised_functional_map(
        prior, spectrum, spectrum, (empty, empty), np.empty(0), alpha=1e4, symmetries=(mirror, mirror)
    )
    symmetry = match.coefficients(spectrum.vectors[mirror], spectrum.vectors, spectrum.mass)
    np.testing.assert_allclose(actual, (prior + symmetry @ prior @ symmetry) / 2, atol=1e-3)
