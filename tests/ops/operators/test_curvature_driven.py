import numpy as np

import shape_engine as se
from tests.support.shapes import make_blob, make_cylinder, make_sphere


def test_cylinder_conductivity_is_reduced_only_circumferentially():
    spectra = se.compute(make_cylinder(1.0, 2.0, 64, 25), "curvature-driven:alpha=0.5,2,k=8")
    for alpha, actual in zip(spectra.alphas, spectra.values, strict=True):
        circumferential = np.arange(-8, 9) ** 2 / (1 + alpha * spectra.unit)
        axial = (np.arange(4) * np.pi / 2) ** 2
        expected = np.sort(np.add.outer(circumferential, axial), None)[:8]
        np.testing.assert_allclose(actual, expected, rtol=0.02, atol=1e-5)


def test_sphere_conductivity_is_reduced_isotropically():
    spectra = se.compute(make_sphere(), "curvature-driven:alpha=1,k=4")
    np.testing.assert_allclose(spectra.values[0, 1:], 2 / (1 + spectra.unit), rtol=0.01)


def test_isotropic_limit_is_the_cotangent_matrix():
    expected = se.compute(make_blob(), "laplacian:method=cotangent").stiffness
    for spec in "curvature-driven-laplacian:alpha=0", "anisotropic-laplacian:alpha=1,angles=1":
        assert abs(se.compute(make_blob(), spec).stiffness(0) - expected).max() < 1e-12
