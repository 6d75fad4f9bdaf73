"""Cuts and holes."""

import numpy as np
import pytest

from shape_engine import Shape
from shape_engine.ingest.derive.remeshing.adjacency import find_boundary_vertices
from shape_engine.ingest.derive.transforms.cuts import Cuts
from shape_engine.ingest.derive.transforms.holes import Holes
from shape_engine.ops.core.arrays import compute_norms
from tests.support.parents import derive_shape, to_trimesh
from tests.support.shapes import concatenate_shapes, make_blob, make_cylinder, make_sphere, make_tetrahedron


def get_boundary_points(shape):
    return shape.vertices[find_boundary_vertices(shape.faces, len(shape.vertices))]


@pytest.mark.parametrize("derivation_class", [Cuts, Holes])
@pytest.mark.parametrize("shape", [make_blob(), make_cylinder(0.2, 4, 12, 40), make_tetrahedron()])
@pytest.mark.parametrize("removed", [0.1, 0.4, 0.7])
def test_requested_fraction_is_removed_and_one_component_remains(derivation_class, shape, removed):
    trimmed = to_trimesh(derive_shape(derivation_class(removed), shape))
    assert 1 - trimmed.area / to_trimesh(shape).area == pytest.approx(removed, abs=0.01)
    assert trimmed.body_count == 1 and trimmed.is_winding_consistent


def test_removed_fractions_cover_the_range():
    shape = make_blob(0, 2)
    fractions = [
        1 - to_trimesh(derive_shape(Cuts(), shape, seed)).area / to_trimesh(shape).area for seed in range(12)
    ]
    assert 0.3 <= min(fractions) < 0.35 and 0.45 < max(fractions) <= 0.5


def test_cut_is_planar_and_leaves_no_slivers():
    trimmed = derive_shape(Cuts(0.4), make_sphere())
    points = get_boundary_points(trimmed) - get_boundary_points(trimmed).mean(axis=0)
    assert np.abs(points @ np.linalg.svd(points)[2][2]).max() < 0.03
    assert to_trimesh(trimmed).euler_number == 1
    assert np.degrees(to_trimesh(trimmed).face_angles.min()) > 5


def test_holes_have_the_requested_count_and_are_circular():
    assert to_trimesh(derive_shape(Holes(0.2, 6), make_sphere())).euler_number == 2 - 6
    points = get_boundary_points(derive_shape(Holes(0.2, 1), make_sphere()))
    # A cap with a fifth of the unit sphere's area has radius 0.8.
    np.testing.assert_allclose(compute_norms(points - points.mean(axis=0)), 0.8, rtol=0.12)


def test_each_parent_component_keeps_one_region():
    sphere = make_sphere(2)
    trimmed = derive_shape(
        Holes(0.3, 8), concatenate_shapes(sphere, Shape(sphere.vertices + 5, sphere.faces))
    )
    assert to_trimesh(trimmed).body_count == 2
