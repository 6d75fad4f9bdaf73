import numpy as np
import pytest

from shape_engine import Shape
from shape_engine.errors import ShapeError
from shape_engine.ingest.derive.transforms.voxelise import Voxelise
from tests.support.parents import derive_child, to_trimesh, transfer_labels
from tests.support.shapes import concatenate_shapes, make_blob, make_rectangle, make_sphere


def test_vertices_lie_on_a_lattice_and_enclose_the_same_volume():
    parent, child = derive_child(Voxelise(0.02), make_blob())
    mesh = to_trimesh(child.shape)
    assert mesh.is_watertight and mesh.euler_number == 2
    assert mesh.volume == pytest.approx(to_trimesh(make_blob()).volume, rel=0.02)
    half_steps = 2 * (mesh.vertices - mesh.vertices[0]) / (0.02 * parent.unit)
    np.testing.assert_allclose(half_steps, half_steps.round(), atol=1e-6)


def test_overlapping_components_merge_and_interior_labels_are_dropped():
    sphere = make_sphere()
    parent, child = derive_child(
        Voxelise(0.02), concatenate_shapes(sphere, Shape(sphere.vertices + np.array([1, 0, 0]), sphere.faces))
    )
    assert to_trimesh(child.shape).euler_number == 2
    labelled = np.isin(np.arange(642), transfer_labels(parent, child).labels)
    assert labelled[sphere.vertices[:, 0] < 0.3].all() and not labelled[sphere.vertices[:, 0] > 0.7].any()


def test_open_sheet_is_rejected():
    with pytest.raises(ShapeError, match="open sheet"):
        derive_child(Voxelise(0.05), make_rectangle())
