import numpy as np
import pytest

import shape_engine as se
from shape_engine.ops import Operators, Placement
from tests.support.shapes import make_blob, make_rectangle


def evaluate_hat(offsets):
    return np.maximum(1 - abs(offsets), 0)


def compute_literal_shot(points, normals, areas, centre, radius):
    distances = np.linalg.norm(points - points[centre], axis=1) / radius
    ball = (distances <= 1) & (distances > 0)
    offsets, distances, areas = points[ball] - points[centre], distances[ball], areas[ball]
    weighted = offsets.T * areas * (1 - distances)
    z, _, x = np.linalg.eigh(weighted @ offsets)[1].T
    x, z = x * np.sign(x @ weighted.sum(axis=1)), z * np.sign(z @ normals[centre])
    azimuth = np.arctan2(offsets @ np.cross(z, x), offsets @ x)[:, None]
    elevation = np.arcsin(offsets @ z / (radius * distances))[:, None]
    weights = (
        evaluate_hat(np.angle(np.exp(1j * (azimuth - (np.arange(8) + 0.5) * np.pi / 4))) / (np.pi / 4)),
        evaluate_hat((np.clip(elevation, -np.pi / 4, np.pi / 4) - [-np.pi / 4, np.pi / 4]) / (np.pi / 2)),
        evaluate_hat((np.clip(distances, 0.25, 0.75)[:, None] - [0.25, 0.75]) / 0.5),
        evaluate_hat(((normals[ball] @ z)[:, None] - np.linspace(-1, 1, 17)) * 8),
    )
    histogram = np.einsum("p,pa,pe,ps,pb->aesb", areas, *weights).ravel()
    return histogram / np.linalg.norm(histogram)


def test_shot_matches_the_literal_histogram():
    operators = Operators(make_blob(), Placement())
    surface, areas = operators["surface"], operators["laplacian:method=cotangent"].mass
    actual = operators["shot:radius=0.2"].values
    assert actual.shape == (642, 544)
    for centre in range(0, 642, 40):
        expected = compute_literal_shot(surface.vertices, surface.normals, areas, centre, 0.2)
        np.testing.assert_allclose(actual[centre], expected, atol=1e-5)


def test_on_a_plane_every_normal_falls_in_the_last_bin():
    histograms = se.compute(make_rectangle(), "shot:radius=0.2").values.reshape(-1, 32, 17)
    np.testing.assert_allclose(np.linalg.norm(histograms[:, :, -1], axis=1), 1, rtol=1e-5)


@pytest.mark.parametrize("neighbours", [256, 9999])
def test_histograms_are_stable_under_subdivision(neighbours):
    coarse = se.compute(make_blob(), "shot:radius=0.2").values
    fine = se.compute(make_blob(subdivisions=4), f"shot:radius=0.2,neighbours={neighbours}").values[:642]
    assert np.median((coarse * fine).sum(axis=1)) > 0.98


def test_small_radius_is_enlarged_to_contain_six_neighbours():
    operators = Operators(make_blob(), Placement())
    surface, areas = operators["surface"], operators["laplacian:method=cotangent"].mass
    actual = operators["shot:radius=1e-9"].values
    np.testing.assert_allclose(np.linalg.norm(actual, axis=1), 1, rtol=1e-5)
    for centre in range(0, 642, 40):
        radius = 1.25 * np.sort(np.linalg.norm(surface.vertices - surface.vertices[centre], axis=1))[6]
        expected = compute_literal_shot(surface.vertices, surface.normals, areas, centre, radius)
        np.testing.assert_allclose(actual[centre], expected, atol=1e-5)
