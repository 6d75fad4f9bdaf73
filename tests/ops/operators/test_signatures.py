import numpy as np
import pytest
from scipy.linalg import expm

import shape_engine as se
from shape_engine.errors import ShapeError
from shape_engine.ops import GeometryVectors, Operators, Placement, compute_spline_basis, parse_spec
from shape_engine.ops.operators.spectral.windowed_fourier import compute_windowed_fourier
from tests.support.shapes import make_blob, make_sphere

BLOB = make_blob(subdivisions=2)


@pytest.fixture(scope="module")
def operators():
    return Operators(BLOB, Placement())


def compute_heat_diagonal(stiffness, mass, time):
    return expm(-time * stiffness.toarray() / mass[:, None]).diagonal() / mass


def evaluate_spline(value, knots, index, degree):
    """The Cox-de Boor recursion."""
    if degree == 0:
        return float(knots[index] <= value < knots[index + 1])
    total = 0.0
    for start, end, lower in (index, index + degree, index), (index + degree + 1, index + 1, index + 1):
        if knots[end] != knots[start]:
            weight = (value - knots[start]) / (knots[end] - knots[start])
            total += weight * evaluate_spline(value, knots, lower, degree - 1)
    return total


def test_hks_on_a_sphere_matches_the_spherical_harmonic_series():
    degrees, times = np.arange(11)[:, None], np.geomspace(0.01, 0.3, 4)
    expected = ((2 * degrees + 1) * np.exp(-4 * np.pi * degrees * (degrees + 1) * times)).sum(axis=0)
    actual = se.compute(make_sphere(), "hks:count=4,shortest=0.01,k=121").values
    np.testing.assert_allclose(actual, np.broadcast_to(expected, actual.shape), rtol=0.03)


def test_hks_is_the_diagonal_of_the_matrix_exponential(operators):
    matrices = operators["laplacian"]
    expected = [compute_heat_diagonal(matrices.stiffness, matrices.mass, time) for time in (0.002, 0.3)]
    np.testing.assert_allclose(operators["hks:count=2,k=162"].values.T, expected, rtol=1e-4)


def test_wks_is_the_literal_sum(operators):
    basis = operators["eigenbasis:k=30"]
    for column, energy in enumerate([10, 200]):
        band = np.exp(-((np.log(energy) - np.log(basis.values[1:])) ** 2) / (2 * 0.25**2))
        actual = operators["wks:k=30,count=2,lowest=10,highest=200"].values[:, column]
        np.testing.assert_allclose(actual, basis.vectors[:, 1:] ** 2 @ band / band.sum(), rtol=1e-4)


def test_laplacian_parameters_are_passed_to_the_eigenbasis():
    assert parse_spec("wks:laplacian=graph,boundary=dirichlet").needs() == (
        parse_spec("eigenbasis:laplacian=graph,boundary=dirichlet"),
    )


def test_anisotropic_hks_is_the_diagonal_of_each_matrix_exponential(operators):
    stack = operators["anisotropic-laplacian:alpha=4,25,angles=3"]
    actual = operators["anisotropic-hks:alpha=4,25,angles=3,k=162,count=2"].values.reshape(-1, 6, 2)
    for index in range(6):
        expected = compute_heat_diagonal(stack.stiffness(index), stack.mass, 0.004)
        np.testing.assert_allclose(actual[:, index, 0], expected, rtol=1e-4)


def test_reflection_negates_theta(operators):
    spec = "anisotropic-hks:angles=4,k=20,count=2"
    mirrored = se.compute(se.Shape(BLOB.vertices * [-1, 1, 1], BLOB.faces), spec).values.reshape(-1, 4, 2)
    original = operators[spec].values.reshape(-1, 4, 2)
    np.testing.assert_allclose(mirrored[:, [0, 3, 2, 1]], original, rtol=1e-3)
    assert abs(mirrored / original - 1).max() > 0.1


def test_geometry_vectors_are_the_literal_sum(operators):
    basis, knots = operators["eigenbasis:k=30"], [0, 0, 0, 0, 50, 100, 150, 200, 200, 200, 200]
    assert basis.values[-1] > 200
    splines = [[evaluate_spline(value, knots, index, 3) for index in range(7)] for value in basis.values]
    actual = operators["geometry-vectors:k=30,count=7,highest=200"].values
    np.testing.assert_allclose(actual, basis.vectors**2 @ splines, rtol=1e-4, atol=1e-6)


def test_anisotropic_geometry_vectors_use_the_same_splines(operators):
    spectra = operators["anisotropic:angles=2,k=20"]
    actual = operators["anisotropic-geometry-vectors:angles=2,k=20,count=6,highest=200"].values
    expected = spectra.vectors[1] ** 2 @ compute_spline_basis(spectra.values[1].astype(float), 6, 200)
    np.testing.assert_allclose(actual[:, 6:], expected, rtol=1e-4, atol=1e-6)


def test_spline_range_is_fitted_to_all_shapes_independently_of_their_scale():
    spec = GeometryVectors(k=30, count=8)
    shapes = [BLOB, make_sphere(2)]
    unit_area_values = [Operators(shape, Placement())[spec.fitted_on()].values for shape in shapes]
    fitted = spec.fit(se.compute(shape, spec.fitted_on()) for shape in shapes)
    assert fitted.highest == pytest.approx(np.percentile(unit_area_values, 99), rel=5e-3)
    assert fitted.fitted_on() is None
    assert parse_spec(str(fitted)) == fitted
    with pytest.raises(ShapeError, match="set highest"):
        spec.fit([])


def test_windowed_fourier_transform_is_the_inner_product_with_each_atom(operators):
    basis, signal = operators["eigenbasis:k=30"], operators["coordinates"].values
    window = np.exp(-((basis.values / 100) ** 2))
    translated = basis.vectors * window @ basis.vectors.T
    atoms = translated[:, :, None] * basis.vectors[None, :, :5]
    expected = np.einsum("y,yc,xyj->xcj", basis.mass, signal, atoms)
    actual = operators["windowed-fourier:k=30,signal=coordinates,frequencies=5,width=100"].values
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    per_channel = compute_windowed_fourier(basis, signal, window[:, None] * [1, 2, 3], 5)
    np.testing.assert_allclose(per_channel, expected * np.array([1, 2, 3])[:, None], atol=1e-5)


@pytest.mark.parametrize(
    "spec", ["geometry-vectors:count=8", "anisotropic-geometry-vectors:angles=2,count=8"]
)
def test_default_spline_range_is_the_same_for_all_shapes_outside_a_dataset(spec):
    for shape in BLOB, make_sphere(2):
        expected = se.compute(shape, f"{spec},k=30,highest=377").values
        np.testing.assert_allclose(se.compute(shape, f"{spec},k=30").values, expected, atol=1e-6)
