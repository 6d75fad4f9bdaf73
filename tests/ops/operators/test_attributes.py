import numpy as np
import pytest

import shape_engine as se
from shape_engine.errors import ShapeError
from tests.support.shapes import make_rectangle, make_sphere, make_tetrahedron


def test_coordinates_are_centred_by_area_and_keep_precision_far_from_the_origin():
    sheet = make_rectangle(2.0, 2.0)
    nonuniform = sheet.vertices**2
    actual = se.compute(se.Shape(nonuniform + 5e6, sheet.faces), "coordinates").values
    np.testing.assert_allclose(actual, (nonuniform - [2, 2, 0]) / 4, atol=1e-6)


def test_normals_point_outward_for_reversed_winding():
    sphere = make_sphere()
    actual = se.compute(se.Shape(sphere.vertices, sphere.faces[:, ::-1]), "normals").values
    np.testing.assert_allclose(actual, sphere.vertices, atol=0.02)


def test_colours_are_scaled_to_the_unit_interval_and_missing_colours_raise():
    shape = make_tetrahedron()
    coloured = se.Shape(shape.vertices, shape.faces, colours=255 * np.eye(4, 3, dtype=int))
    np.testing.assert_array_equal(se.compute(coloured, "colours").values, np.eye(4, 3))
    with pytest.raises(ShapeError, match="no vertex colours"):
        se.compute(shape, "colours")
