import numpy as np
import pytest

import shape_engine as se
from tests.support.shapes import make_rectangle, make_sphere


@pytest.mark.parametrize("is_cloud", [False, True])
def test_gradient_of_a_linear_function_is_exact_on_an_irregular_plane(is_cloud):
    sheet = make_rectangle()
    jitter = np.random.default_rng(0).uniform(-0.015, 0.015, sheet.vertices.shape)
    vertices = sheet.vertices + jitter * [1, 1, 0]
    gradient = se.compute(se.Shape(vertices, None if is_cloud else sheet.faces), "gradient")
    np.testing.assert_allclose(gradient.in_space(vertices @ [2, -3, 0] + 1) - [2, -3, 0], 0, atol=1e-3)


def test_gradient_of_height_on_a_sphere_is_the_projected_axis():
    points = make_sphere().vertices
    gradient = se.compute(make_sphere(), "gradient")
    np.testing.assert_allclose(gradient.in_space(points[:, 2]), [0, 0, 1] - points[:, 2:] * points, atol=0.02)
    np.testing.assert_allclose(np.cross(gradient.x, gradient.y), points, atol=0.02)
    assert gradient.operator.has_canonical_format
