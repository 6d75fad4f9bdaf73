import numpy as np
import pytest
from scipy.sparse.csgraph import dijkstra

import shape_engine as se
from shape_engine import Shape
from shape_engine.errors import ShapeError
from shape_engine.ops import Operators, Placement
from shape_engine.ops.geometry.graphs import build_edge_graph
from shape_engine.ops.geometry.triangles import compute_area_vectors
from tests.support.shapes import (
    SHARED_DATA,
    concatenate_shapes,
    make_blob,
    make_cylinder,
    make_rectangle,
    make_sphere,
    make_tetrahedron,
    needs_shared_data,
)


def compute_spectrum(shape, k=12, **options):
    return se.compute(shape, f"eigenbasis:k={k}", **options).values


def assert_same_spectrum(shape, clean, rtol=1e-5):
    expected = compute_spectrum(clean)
    np.testing.assert_allclose(compute_spectrum(shape), expected, rtol=rtol, atol=1e-5 * expected[-1])


def assert_valid_operators(shape):
    """Check that the main operators are finite, and that the eigenbasis solves the eigenproblem."""
    operators = Operators(shape, Placement())
    for spec_string in ("eigenbasis:k=16", "curvature", "anisotropic:angles=2,k=8", "hks:k=16", "wks:k=16"):
        assert all(np.isfinite(array).all() for array in operators[spec_string].pack().arrays.values()), (
            spec_string
        )
    basis = operators["eigenbasis:k=16"]
    assert len(basis.vectors) == len(shape.vertices)
    gram = basis.vectors.T @ (basis.mass[:, None] * basis.vectors)
    np.testing.assert_allclose(gram, np.eye(len(gram)), atol=1e-4)
    energies = basis.vectors.T @ (operators["laplacian"].stiffness @ basis.vectors)
    np.testing.assert_allclose(energies, np.diag(basis.values), atol=1e-3 * basis.values[-1] + 1e-9)


def test_clean_mesh_is_unchanged():
    surface = se.compute(make_blob(), "surface")
    assert surface.repairs == {}
    np.testing.assert_array_equal(surface.vertices, make_blob().vertices)
    np.testing.assert_array_equal(surface.faces, make_blob().faces)


def test_unreferenced_vertex_takes_the_values_of_the_nearest_vertex():
    clean = make_tetrahedron()
    shape = Shape(np.vstack([[0.9, 0.9, 0.9], clean.vertices]), clean.faces + 1)
    basis, matrices = se.compute(shape, "eigenbasis"), se.compute(shape, "laplacian")
    assert se.compute(shape, "surface").repairs == {"unreferenced vertices": 1}
    np.testing.assert_allclose(basis.values, [0, 2 / 3, 2 / 3, 2 / 3], atol=1e-5)
    np.testing.assert_array_equal(basis.vectors[0], basis.vectors[1])
    weighted = matrices.mass[:, None] * basis.vectors * basis.values
    np.testing.assert_allclose(matrices.stiffness @ basis.vectors, weighted, atol=1e-5)


def test_degenerate_face_is_mollified():
    sheet = make_rectangle()
    shape = Shape(sheet.vertices, np.vstack([sheet.faces, [2, 1, 0]]))
    assert se.compute(shape, "surface").repairs == {"degenerate faces": 1}
    assert_same_spectrum(shape, sheet, rtol=2e-3)
    assert_valid_operators(shape)


def test_collapsed_and_duplicate_faces_are_removed():
    clean = make_blob()
    shape = Shape(clean.vertices, np.vstack([[0, 0, 1], clean.faces, clean.faces[:2, ::-1]]))
    assert se.compute(shape, "surface").repairs == {"faces with a repeated vertex": 1, "duplicate faces": 2}
    assert_same_spectrum(shape, clean)


@pytest.mark.parametrize(
    ("vertices", "faces", "area"),
    [
        ([[0, 0, 0], [0, 0, 1], [1, 0, 0], [0, 1, 0], [-1, 0, 0]], [[0, 1, 2], [0, 1, 3], [0, 1, 4]], 1.5),
        ([[0, 0, 0], [1, 1, 0], [1, -1, 0], [-1, 1, 0], [-1, -1, 0]], [[0, 2, 1], [0, 3, 4]], 2.0),
    ],
    ids=["three faces on one edge", "bow tie"],
)
def test_non_manifold_meshes_stay_connected(vertices, faces, area):
    shape = Shape(vertices, faces)
    basis = se.compute(shape, "eigenbasis")
    assert basis.mass.sum() == pytest.approx(area)
    assert basis.values[0] < 1e-6 < 0.1 < basis.values[1]
    assert_valid_operators(shape)


@pytest.mark.parametrize("clean", [make_blob(), make_cylinder()], ids=["closed", "tube"])
@pytest.mark.parametrize("fraction", [0.3, 0.7, 1.0])
def test_winding_is_made_consistent_and_outward(clean, fraction):
    is_flipped = np.random.default_rng(0).random(len(clean.faces)) < fraction
    surface = se.compute(
        Shape(clean.vertices, np.where(is_flipped[:, None], clean.faces[:, ::-1], clean.faces)), "surface"
    )
    np.testing.assert_array_equal(surface.faces, clean.faces)
    assert surface.repairs == {"faces turned over": is_flipped.sum()}


@pytest.mark.parametrize("curvature", [0.5, -0.5])
def test_open_sheet_keeps_the_orientation_of_its_file(curvature):
    sheet = make_rectangle()
    heights = curvature * ((sheet.vertices - 0.5) ** 2).sum(axis=1, keepdims=True)
    surface = se.compute(Shape(sheet.vertices + heights * [0, 0, 1], sheet.faces), "surface")
    assert (surface.normals[:, 2] > 0).all()


def test_non_orientable_surface_has_valid_operators():
    strip = make_rectangle(2 * np.pi, 0.6, 41, 5)
    angle, offset = strip.vertices[:, 0], strip.vertices[:, 1] - 0.3
    radius = 1 + offset * np.cos(angle / 2)
    vertices = np.column_stack([radius * np.cos(angle), radius * np.sin(angle), offset * np.sin(angle / 2)])
    assert se.compute(Shape(vertices, strip.faces), "surface").repairs["duplicate vertices"] == 5
    # The first nonconstant modes are those of the centre circle, whose eigenvalue is 1.
    np.testing.assert_allclose(compute_spectrum(Shape(vertices, strip.faces))[1:3], 1, rtol=0.05)
    assert_valid_operators(Shape(vertices, strip.faces))


@pytest.mark.parametrize("rounding", [0, 1e-7])
def test_triangle_soup_has_the_spectrum_of_the_welded_mesh(rounding):
    clean = make_blob()
    corners = clean.vertices[clean.faces.ravel()]
    corners += rounding * np.random.default_rng(0).normal(size=corners.shape)
    soup = Shape(corners, np.arange(len(corners)).reshape(-1, 3))
    assert_same_spectrum(soup, clean)
    np.testing.assert_allclose(
        se.compute(soup, "hks:k=16").values,
        se.compute(clean, "hks:k=16").values[clean.faces.ravel()],
        rtol=1e-3,
    )


def test_only_small_components_are_removed():
    tetrahedron, rng = make_tetrahedron(), np.random.default_rng(0)
    fragments = [
        Shape(0.01 * tetrahedron.vertices + rng.uniform(-2, 2, 3), tetrahedron.faces) for _ in range(200)
    ]
    shape = concatenate_shapes(make_blob(), *fragments)
    assert se.compute(shape, "surface").repairs == {"debris components": 200, "debris vertices": 800}
    assert_same_spectrum(shape, make_blob())
    small_sphere = Shape(0.2 * make_sphere(2).vertices + 3, make_sphere(2).faces)
    assert (compute_spectrum(concatenate_shapes(make_blob(), small_sphere)) < 1e-5).sum() == 2


@pytest.mark.parametrize("keep_faces", [True, False], ids=["mesh", "cloud"])
def test_large_coordinate_offset_loses_no_precision(keep_faces):
    faces = make_blob().faces if keep_faces else None
    near, far = (
        Shape(make_blob().vertices, faces),
        Shape(make_blob().vertices + np.array([5e6, 4e6, 100]), faces),
    )
    assert_same_spectrum(far, near)
    expected, actual = (se.compute(shape, "anisotropic:angles=3,k=6").values for shape in (near, far))
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("vertices", "faces", "message"),
    [
        ([[0, 0, 0], [1, 1, 1], [2, 2, 2]], [[0, 1, 2]], "lie on a line"),
        ([[0, 0, 0], [1, 0, 0]], [[0, 0, 1]], "three distinct corners"),
        (np.arange(40)[:, None] * [1.0, 2, 3], None, "lie on a line"),
        (np.ones((31, 3)), None, "has 1 distinct points; expected at least 8"),
        ([[0, 0, 0], [1, 0, np.nan], [0, 1, 0]], [[0, 1, 2]], "vertex 1 has a NaN"),
        (np.eye(3), [[0, 1, 3]], "face 0 uses vertex 3"),
        (np.eye(3), [[0, 1, -1]], "face 0 uses vertex -1"),
        (1e200 * np.eye(3), [[0, 1, 2]], "scale it"),
        (np.empty((0, 3)), None, "no vertices"),
        ("cat.obj", None, "read opens files"),
        (np.eye(4, 3), [[0, 1, 2], [0, 1, 2, 3]], "must all be triangles"),
    ],
)
def test_invalid_shape_is_rejected_with_the_cause(vertices, faces, message):
    with pytest.raises(ShapeError, match=message):
        se.compute(Shape(vertices, faces), "eigenbasis")


def test_scale_options_normalize_area_and_diameter():
    shape = Shape(7 * make_blob().vertices, make_blob().faces)
    area = se.compute(shape, "surface").area
    assert Operators(shape, Placement("area"))["laplacian"].mass.sum() == pytest.approx(1)
    halved = Operators(shape, Placement(0.5))["surface"]
    assert (halved.area, halved.unit) == pytest.approx((area / 4, 1))
    sphere = Operators(make_sphere(), Placement("diameter"))["surface"]
    assert 1 / sphere.scale == pytest.approx(np.pi, rel=0.01)
    assert dijkstra(build_edge_graph(sphere.vertices, sphere.faces)).max() == pytest.approx(1, rel=0.07)


@pytest.mark.parametrize("keep_faces", [True, False], ids=["mesh", "cloud"])
def test_max_vertices_extends_results_to_every_vertex(keep_faces):
    dense = make_blob(subdivisions=5)
    shape = Shape(dense.vertices, dense.faces if keep_faces else None)
    reduced = Operators(shape, Placement("none", max_vertices=1500))
    surface, basis = reduced["surface"], reduced["eigenbasis:k=12"]
    assert len(surface.vertices) == 1500
    assert np.linalg.norm(surface.vertices[surface.surface_index] - shape.vertices, axis=1).max() < 0.08
    assert (np.einsum("ij,ij->i", surface.normals, surface.vertices) > 0).all()
    full = se.compute(dense, "eigenbasis:k=12")
    np.testing.assert_allclose(basis.values[1:], full.values[1:], rtol=0.02)
    assert abs(np.corrcoef(basis.vectors[:, 1], full.vectors[:, 1])[0, 1]) > 0.995


def make_stepped_scan(viewpoint):
    """Return a scan of a wall 2 m away and a block 0.5 m in front of it, with one pixel missing."""
    rows, columns = (index.ravel()[1:] for index in np.indices((20, 30)))
    depth = np.where(columns < 15, 2.0, 1.5)
    vertices = depth[:, None] * np.column_stack([(columns - 15) / 500, (rows - 10) / 500, np.ones(len(rows))])
    return Shape(vertices, pixels=np.column_stack([rows, columns]), image_size=(20, 30), viewpoint=viewpoint)


@pytest.mark.parametrize("viewpoint", [(0, 0, 0), (0, 0, 1e4)])
def test_gridded_scan_faces_its_camera_and_splits_at_depth_discontinuities(viewpoint):
    surface = se.compute(make_stepped_scan(viewpoint), "surface")
    assert len(surface.faces) == 2 * 19 * 28 - 1
    assert np.ptp(surface.vertices[surface.faces][:, :, 2], axis=1).max() == 0
    facing = compute_area_vectors(surface.vertices, surface.faces)[:, 2] * (viewpoint[2] - 1.75)
    assert (facing > 0).all()


@needs_shared_data
@pytest.mark.parametrize("path", sorted((SHARED_DATA / "awkward").glob("*")), ids=lambda path: path.name)
def test_defective_files_have_valid_operators(path):
    assert_valid_operators(se.read(path))


def test_face_listed_in_both_orientations_is_oriented_independently_of_order():
    clean = make_blob()
    a, b, c = clean.faces[0]
    vertices = np.vstack([clean.vertices, 1.02 * clean.vertices[c]])
    flap_faces = [[a, b, 642], [b, a, 642]]
    shapes = (Shape(vertices, np.vstack([clean.faces, faces])) for faces in (flap_faces, flap_faces[::-1]))
    first, second = (se.compute(shape, "surface") for shape in shapes)
    np.testing.assert_allclose(first.normals, second.normals, atol=1e-6)
    assert first.normals[642] @ first.normals[c] > 0


def test_small_components_that_make_up_much_of_an_assembly_are_kept():
    sphere, offsets = make_sphere(1), np.random.default_rng(0).uniform(2, 9, (150, 3))
    assembly = concatenate_shapes(
        sphere, *(Shape(0.09 * sphere.vertices + offset, sphere.faces) for offset in offsets)
    )
    assert se.compute(assembly, "surface").repairs == {}
