import numpy as np
import pytest

from shape_engine import Shape
from shape_engine.errors import ShapeError
from shape_engine.ingest.derive.transforms.glue import Glue
from tests.support.parents import derive_child, derive_shape, to_trimesh
from tests.support.shapes import concatenate_shapes, make_sphere


def make_stacked_ellipsoids(gap):
    sphere = make_sphere()
    flattened = sphere.vertices * [1, 1, 0.1]
    return concatenate_shapes(
        Shape(flattened, sphere.faces), Shape(flattened + np.array([0, 0, 0.2 + gap]), sphere.faces)
    )


@pytest.mark.parametrize("joins", [1, 3])
def test_each_join_is_a_watertight_handle(joins):
    mesh = to_trimesh(derive_shape(Glue(joins, radius=0.04), make_stacked_ellipsoids(0.02)))
    assert mesh.is_watertight and mesh.is_winding_consistent and mesh.body_count == 1
    assert mesh.euler_number == 4 - 2 * joins
    assert (
        to_trimesh(make_stacked_ellipsoids(0.02)).volume
        < mesh.volume
        < 1.1 * to_trimesh(make_stacked_ellipsoids(0.02)).volume
    )


@pytest.mark.parametrize("shape", [make_sphere(), make_stacked_ellipsoids(0.5)])
def test_shape_without_contacts_is_rejected(shape):
    with pytest.raises(ShapeError, match="allow a wider gap"):
        derive_child(Glue(), shape)
