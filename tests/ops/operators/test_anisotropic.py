import numpy as np

import shape_engine as se
from shape_engine import Shape
from shape_engine.ops import Operators
from shape_engine.ops.geometry.elements import Elements
from shape_engine.ops.operators.spectral.anisotropic import compute_deviator, iter_anisotropic_stiffnesses
from shape_engine.samples import load_bodies
from tests.support.shapes import apply_random_transform, make_blob, make_cylinder, make_rectangle, make_sphere


def compute_heat_diagonals(shape, time=0.02):
    spectra = se.compute(shape, "anisotropic:angles=4,k=32")
    decays = np.exp(-time * spectra.unit**2 * spectra.values)
    return np.einsum("sk,snk->sn", decays, spectra.vectors**2) * spectra.unit**2


def test_cylinder_has_the_closed_form_spectrum():
    alpha, radius, height = 4, 0.5, 2
    spectra = se.compute(make_cylinder(radius, height, 64, 41), f"anisotropic:alpha={alpha},angles=2,k=10")
    around, along = np.meshgrid((np.arange(-6, 7) / radius) ** 2, (np.arange(12) * np.pi / height) ** 2)
    for values, modes in zip(spectra.values, (alpha * around + along, around + alpha * along), strict=True):
        np.testing.assert_allclose(values, np.sort(modes.ravel())[:10] / np.sqrt(alpha), rtol=0.02, atol=1e-4)


def test_stiffness_matches_the_literal_finite_element_sum():
    operators, alpha, theta = Operators(make_blob(subdivisions=2)), 10.0, 0.7
    surface, curvatures = operators["surface"], operators["curvature"]
    elements = Elements(surface)
    (actual,) = iter_anisotropic_stiffnesses(
        surface, curvatures, elements, np.array([alpha]), np.array([theta])
    )
    expected = np.zeros(actual.shape)
    for face, deviator in zip(surface.faces, compute_deviator(surface, curvatures, elements), strict=True):
        a, b, c = surface.vertices[face]
        normal = np.cross(b - a, c - a)
        area = np.linalg.norm(normal) / 2
        normal /= 2 * area
        gradients = np.cross(normal, [c - b, a - c, b - a]) / (2 * area)
        x, angle = (b - a) / np.linalg.norm(b - a), np.angle(deviator) / 2 + theta
        u = np.cos(angle) * x + np.sin(angle) * np.cross(normal, x)
        ramp = min(1, abs(deviator) * surface.unit)
        local_alpha = alpha ** (3 * ramp**2 - 2 * ramp**3)
        tensor = (np.eye(3) + (local_alpha - 1) * np.outer(u, u)) / np.sqrt(local_alpha)
        expected[np.ix_(face, face)] += area * gradients @ tensor @ gradients.T
    np.testing.assert_allclose(actual.toarray(), expected, atol=1e-9)


def test_alpha_one_is_the_cotangent_laplacian():
    spectra = se.compute(make_blob(), "anisotropic:alpha=1,10,angles=2,k=10")
    np.testing.assert_array_equal(spectra.alphas, [1, 1, 10, 10])
    expected = se.compute(make_blob(), "eigenbasis:k=10,laplacian=cotangent").values
    np.testing.assert_allclose(spectra.values[:2], [expected] * 2, rtol=1e-5, atol=1e-5)


def test_flat_and_umbilic_surfaces_have_no_preferred_direction():
    for shape in (make_rectangle(1, 0.7), make_sphere(4)):
        expected = se.compute(shape, "eigenbasis:k=9,laplacian=cotangent").values
        np.testing.assert_allclose(
            se.compute(shape, "anisotropic:angles=3,k=9").values, [expected] * 3, 0.01, 1e-4
        )


def test_heat_kernels_are_invariant_to_rotation_scale_and_vertex_order():
    transformed, order = apply_random_transform(make_blob(), scale=1e-3)
    expected, actual = map(compute_heat_diagonals, (make_blob(), transformed))
    np.testing.assert_allclose(actual, expected[:, order], rtol=1e-3)


def test_reflection_negates_theta():
    body = load_bodies()["body_003"]
    mirrored = Shape(body.vertices * [-1, 1, 1], body.faces)
    expected, actual = map(compute_heat_diagonals, (body, mirrored))
    np.testing.assert_allclose(actual, expected[[0, 3, 2, 1]], rtol=1e-3)
    assert abs(expected[1] / expected[3] - 1).max() > 0.05
