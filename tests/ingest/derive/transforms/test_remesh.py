"""Remeshing and subsampling."""

import numpy as np
import pytest
import trimesh
from scipy.spatial import KDTree

from shape_engine import Shape
from shape_engine.errors import ShapeError
from shape_engine.ingest.derive.transforms.remesh import Remesh
from shape_engine.ingest.derive.transforms.subsample import Subsample
from shape_engine.ops.core.arrays import compute_dots, compute_norms
from tests.support.parents import clean_shape, derive_child, derive_shape, to_trimesh
from tests.support.shapes import concatenate_shapes, make_blob, make_cylinder, make_rectangle, make_sphere

STYLES = ["regular", "irregular", "adaptive"]


def make_torus():
    mesh = trimesh.creation.torus(1, 0.4)
    return Shape(mesh.vertices, mesh.faces)


@pytest.mark.parametrize(
    "derivation", [*(Remesh(r, style=s) for r in (0.33, 4) for s in STYLES), Subsample(0.33)]
)
@pytest.mark.parametrize("shape", [make_blob(), make_torus(), make_cylinder(), make_rectangle()])
def test_vertex_count_is_exact_and_topology_and_area_are_preserved(derivation, shape):
    parent, child = derive_child(derivation, shape)
    before, after = to_trimesh(shape), to_trimesh(child.shape)
    assert len(after.vertices) == round(derivation.ratio[0] * len(before.vertices))
    assert (after.euler_number, after.is_watertight) == (before.euler_number, before.is_watertight)
    assert after.area == pytest.approx(before.area, rel=0.05)
    assert clean_shape(child.shape).repairs == {}
    assert (
        compute_dots(
            after.face_normals, parent.interpolate_normals(child.locations)[after.faces].sum(axis=1)
        ).min()
        > 0
    )


def test_styles_differ_in_uniformity_and_both_move_the_vertices():
    regular, irregular = (to_trimesh(derive_shape(Remesh(style=style), make_blob())) for style in STYLES[:2])
    assert np.degrees(regular.face_angles.min()) > 25
    assert regular.area_faces.std() < 0.25 * regular.area_faces.mean()
    assert irregular.area_faces.std() > 0.6 * irregular.area_faces.mean()
    for mesh in regular, irregular:
        assert np.mean(KDTree(make_blob().vertices).query(mesh.vertices)[0] < 1e-9) < 0.1


@pytest.mark.parametrize("style", STYLES)
def test_creases_and_corners_are_preserved(style):
    box = trimesh.creation.box([1, 2, 3])
    mesh = to_trimesh(derive_shape(Remesh(vertices=400, style=style), Shape(box.vertices, box.faces)))
    assert mesh.volume == pytest.approx(6, rel=0.03 if style == "irregular" else 0.005)


def test_vertices_do_not_cross_between_nearly_coincident_sheets():
    sphere = make_sphere()
    child = derive_child(
        Remesh(0.2), concatenate_shapes(sphere, Shape(0.999 * sphere.vertices, sphere.faces))
    )[1]
    inner = (child.locations.triangle >= len(sphere.faces))[child.shape.faces]
    assert np.array_equal(inner.any(axis=1), inner.all(axis=1))


def test_non_manifold_edges_are_preserved():
    sheet = make_rectangle()
    fins = [
        Shape(sheet.vertices[:, axes] * sign, sheet.faces)
        for axes, sign in [([0, 1, 2], 1), ([0, 2, 1], 1), ([0, 1, 2], [1, -1, 1])]
    ]
    surface = clean_shape(derive_shape(Remesh(0.3), concatenate_shapes(*fins)))
    assert surface.repairs["non-manifold edges"] == 20
    assert surface.area / surface.scale**2 == pytest.approx(3, rel=0.02)


def test_topology_limits_the_minimum_vertex_count():
    mesh = to_trimesh(derive_shape(Remesh(vertices=4), make_torus()))
    assert mesh.euler_number == 0 and mesh.is_watertight and len(mesh.vertices) < 60


def test_subsample_contains_only_parent_vertices():
    subsample = derive_shape(Subsample(), make_blob())
    assert KDTree(make_blob().vertices).query(subsample.vertices)[0].max() == 0


def test_noise_moves_vertices_but_not_their_locations_on_the_parent():
    parent, child = derive_child(Remesh(2, noise=0.003), make_blob())
    errors = compute_norms(child.shape.vertices - parent.interpolate_positions(child.locations))
    assert np.sqrt(np.mean(errors**2) / 3) == pytest.approx(0.003 * parent.unit, rel=0.05)


def test_too_many_vertices_are_rejected():
    with pytest.raises(ShapeError, match="over the limit"):
        derive_child(Remesh(1000), make_sphere(5))
