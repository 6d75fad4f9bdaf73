import numpy as np
import pytest

import shape_engine as se
from shape_engine import Shape
from tests.support.shapes import apply_random_transform, make_blob, make_cylinder, make_rectangle, make_sphere


def test_sphere_curvature_is_the_inverse_radius():
    curvatures = se.compute(Shape(2 * make_sphere(5).vertices, make_sphere(5).faces), "curvature")
    np.testing.assert_allclose([curvatures.maximum, curvatures.minimum, curvatures.mean], 0.5, rtol=0.03)
    np.testing.assert_allclose(curvatures.gaussian, 0.25, rtol=0.06)


@pytest.mark.parametrize("keep_faces", [True, False], ids=["mesh", "cloud"])
def test_cylinder_has_the_closed_form_curvatures_and_directions(keep_faces):
    cylinder = make_cylinder(radius=0.5, rows=33)
    curvatures = se.compute(Shape(cylinder.vertices, cylinder.faces if keep_faces else None), "curvature")
    is_interior = abs(cylinder.vertices[:, 2] - 1) < 0.7
    np.testing.assert_allclose(curvatures.maximum[is_interior], 2, rtol=0.02)
    np.testing.assert_allclose(curvatures.minimum[is_interior], 0, atol=0.02)
    assert abs(curvatures.direction[is_interior, 2]).max() < 0.01


def test_saddle_has_curvatures_of_opposite_sign():
    sheet = make_rectangle(columns=41, rows=41)
    x, y, _ = (sheet.vertices - 0.5).T
    curvatures = se.compute(
        Shape(np.column_stack([x, y, x**2 - y**2 / 2]), sheet.faces), "curvature:smoothing=0"
    )
    centre = np.hypot(x, y).argmin()
    assert (curvatures.maximum[centre], curvatures.minimum[centre]) == pytest.approx((1, -2), rel=0.02)
    assert abs(curvatures.direction[centre, 1]) > 0.999


def test_curvature_is_equivariant_to_rotation_scale_and_vertex_order():
    transformed, order = apply_random_transform(make_blob(), scale=1e3)
    curvatures, actual = se.compute(make_blob(), "curvature"), se.compute(transformed, "curvature")
    np.testing.assert_allclose(1e3 * actual.maximum, curvatures.maximum[order], atol=1e-4)
    radial, actual_radial = (s.vertices - s.vertices.mean(axis=0) for s in (make_blob(), transformed))
    expected = abs((curvatures.direction * radial).sum(axis=1))[order]
    np.testing.assert_allclose(abs((actual.direction * actual_radial).sum(axis=1)) / 1e3, expected, atol=1e-4)


def test_smoothing_is_independent_of_resolution():
    coarse, fine = (se.compute(make_blob(subdivisions=n), "curvature:smoothing=0.05").mean for n in (4, 5))
    unsmoothed = se.compute(make_blob(subdivisions=4), "curvature:smoothing=0").mean
    assert np.linalg.norm(fine[: len(coarse)] - coarse) < 0.1 * np.linalg.norm(unsmoothed - coarse)
