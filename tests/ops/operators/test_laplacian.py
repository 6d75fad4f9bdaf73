import igl
import numpy as np
import pytest
from robust_laplacian import mesh_laplacian
from scipy import linalg
from scipy.spatial.distance import cdist

import shape_engine as se
from shape_engine.errors import ShapeError, UsageError
from shape_engine.ops import parse_spec
from shape_engine.ops.geometry.boundary import compute_boundary_mask
from tests.support.shapes import (
    apply_random_transform,
    concatenate_shapes,
    make_blob,
    make_cylinder,
    make_rectangle,
    make_sphere,
    make_tetrahedron,
)

SPHERE_EIGENVALUES = np.repeat([0, 2, 6], [1, 3, 5])
DISCRETISATIONS = [
    "laplacian=robust",
    "laplacian=cotangent",
    "laplacian=cotangent,mass=consistent",
    "laplacian=cloud",
    "laplacian=graph",
    "laplacian=graph,neighbours=20,sigma=0.03",
    "mass=degree",
]


def test_cotangent_matrices_match_libigl():
    shape = make_blob()
    mesh = shape.vertices, shape.faces.astype(np.int64)
    matrices = se.compute(shape, "laplacian:method=cotangent,mass=consistent")
    assert abs(matrices.stiffness + igl.cotmatrix(*mesh)).max() < 1e-12
    assert abs(matrices.consistent_mass - igl.massmatrix(*mesh, igl.MASSMATRIX_TYPE_FULL)).max() < 1e-15
    np.testing.assert_allclose(
        matrices.mass, igl.massmatrix(*mesh, igl.MASSMATRIX_TYPE_BARYCENTRIC).diagonal()
    )


def test_robust_laplacian_has_no_negative_weight_on_a_non_delaunay_mesh():
    sheared = se.Shape(make_rectangle().vertices @ [[1, 0, 0], [2, 1, 0], [0, 0, 1]], make_rectangle().faces)
    max_off_diagonals = [
        np.triu(se.compute(sheared, f"laplacian:method={method}").stiffness.toarray(), 1).max()
        for method in ("robust", "cotangent")
    ]
    assert max_off_diagonals[0] < 1e-9 < 1 < max_off_diagonals[1]


@pytest.mark.parametrize(
    "shape", [make_blob(), make_rectangle(), make_tetrahedron()], ids=["closed", "open", "tiny"]
)
@pytest.mark.parametrize("noise_std", [0.02, 0.3])
def test_robust_laplacian_matches_the_reference_library(shape, noise_std):
    noise = np.random.default_rng(0).normal(0, noise_std, shape.vertices.shape)
    shape = se.Shape((shape.vertices + noise) * [1, 0.2, 0.05], shape.faces)
    stiffness, mass = mesh_laplacian(shape.vertices, shape.faces)
    matrices = se.compute(shape, "laplacian")
    # With a boundary, the library weights the mean edge length for mollification slightly differently.
    assert abs(matrices.stiffness - stiffness).max() < 1e-5 * abs(stiffness).max()
    np.testing.assert_allclose(matrices.mass, mass.diagonal(), rtol=1e-3)


@pytest.mark.parametrize("sigma", [None, 0.05])
def test_graph_laplacian_matches_the_dense_formula(sigma):
    shape = make_blob(subdivisions=2)
    matrices = se.compute(shape, se.ops.Laplacian("graph", neighbours=7, sigma=sigma))
    distances = cdist(shape.vertices, shape.vertices)
    radii = np.sort(distances)[:, 7]
    is_neighbour = (distances <= radii[:, None]) & (distances > 0)
    widths = radii / 2 if sigma is None else np.full_like(radii, sigma * matrices.unit)
    weights = (is_neighbour | is_neighbour.T) * np.exp(-(distances**2) / (2 * np.outer(widths, widths)))
    expected = np.diag(weights.sum(axis=1)) - weights
    expected *= 2 * matrices.mass.sum() / np.trace(shape.vertices.T @ expected @ shape.vertices)
    np.testing.assert_allclose(matrices.stiffness.toarray(), expected, atol=1e-10)


@pytest.mark.parametrize("discretisation", DISCRETISATIONS)
@pytest.mark.parametrize("shape", [make_sphere(), se.Shape(make_sphere().vertices)], ids=["mesh", "cloud"])
def test_sphere_eigenvalues_are_l_times_l_plus_one(shape, discretisation):
    basis = se.compute(shape, f"eigenbasis:k=9,{discretisation}")
    np.testing.assert_allclose(basis.values, SPHERE_EIGENVALUES, rtol=0.025, atol=1e-5)
    mass = np.diag(basis.mass) if basis.consistent_mass is None else basis.consistent_mass
    np.testing.assert_allclose(basis.vectors.T @ (mass @ basis.vectors), np.eye(9), atol=1e-5)


@pytest.mark.parametrize("discretisation", DISCRETISATIONS)
def test_spectrum_is_invariant_to_similarity_and_vertex_order(discretisation):
    spec = f"eigenbasis:k=8,{discretisation}"
    expected, actual = (
        se.compute(make_blob(), spec),
        se.compute(apply_random_transform(make_blob(), scale=1e-4)[0], spec),
    )
    np.testing.assert_allclose(actual.values * 1e-8, expected.values, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("is_cloud", [False, True])
@pytest.mark.parametrize("options", ["", ",laplacian=cotangent,mass=consistent"])
@pytest.mark.parametrize(("boundary", "first_mode"), [("neumann", 0), ("dirichlet", 1)])
def test_rectangle_eigenpairs_match_the_closed_form(boundary, first_mode, options, is_cloud):
    sheet = make_rectangle(1.0, 1.5, 25, 37)
    basis = se.compute(
        se.Shape(sheet.vertices) if is_cloud else sheet, f"eigenbasis:k=6,boundary={boundary}{options}"
    )
    wavenumbers = np.arange(first_mode, 6) * np.pi
    np.testing.assert_allclose(
        basis.values,
        np.sort(np.add.outer(wavenumbers**2, (wavenumbers / 1.5) ** 2), None)[:6],
        rtol=0.02,
        atol=1e-5,
    )
    x, y, _ = sheet.vertices.T
    mode = np.sin(np.pi * x) * np.sin(np.pi * y / 1.5) * 2 if first_mode else np.ones_like(x)
    np.testing.assert_allclose(abs(basis.vectors[:, 0]), mode / np.sqrt(1.5), atol=0.01)


def test_cloud_boundary_matches_mesh_boundary():
    tube = make_cylinder()
    expected = np.isin(tube.vertices[:, 2], [0, 2])
    for shape in tube, se.Shape(tube.vertices):
        np.testing.assert_array_equal(compute_boundary_mask(se.compute(shape, "surface")), expected)


def test_random_closed_cloud_has_no_boundary():
    points = np.random.default_rng(0).normal(size=(3000, 3))
    cloud = se.Shape(points / np.linalg.norm(points, axis=1, keepdims=True))
    assert not se.compute(cloud, "laplacian:boundary=dirichlet").fixed.any()


def test_basis_has_one_zero_eigenvalue_per_component_and_at_most_n_eigenpairs():
    other = se.Shape(make_tetrahedron().vertices + 5, make_tetrahedron().faces)
    np.testing.assert_allclose(
        se.compute(concatenate_shapes(make_tetrahedron(), other), "eigenbasis").values,
        [0] * 2 + [2 / 3] * 6,
        atol=1e-5,
    )


@pytest.mark.parametrize("options", ["", "mass=degree", "laplacian=graph", "boundary=dirichlet"])
@pytest.mark.parametrize(
    "shape", [make_blob(subdivisions=2), make_cylinder(columns=20, rows=9)], ids=["blob", "tube"]
)
def test_rescaled_laplacian_spectrum_spans_minus_one_to_one(shape, options):
    spec = parse_spec(f"rescaled-laplacian:{options}")
    rescaled, matrices = se.compute(shape, spec), se.compute(shape, spec.needs()[0])
    stiffness = matrices.stiffness.toarray()
    largest = linalg.eigvalsh(stiffness, np.diag(matrices.mass))[-1]
    assert largest * (1 - 1e-12) <= rescaled.largest < largest * 1.001
    expected = 2 / rescaled.largest * stiffness / matrices.mass[:, None] - np.eye(len(stiffness))
    np.testing.assert_allclose(rescaled.operator.toarray(), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("spec_string", "message"),
    [
        ("laplacian:mass=consistent", "requires the cotangent"),
        ("eigenbasis:sigma=0.1", "require the graph"),
        ("rescaled-laplacian:laplacian=cotangent,mass=consistent", "dense inverse"),
    ],
)
def test_incompatible_parameters_are_rejected(spec_string, message):
    with pytest.raises(UsageError, match=message):
        parse_spec(spec_string)


@pytest.mark.parametrize(
    ("spec_string", "message"),
    [
        ("laplacian:boundary=dirichlet", "none is interior"),
        ("laplacian:method=graph,sigma=1e-3", "disconnects a vertex"),
    ],
)
def test_degenerate_laplacian_is_rejected(spec_string, message):
    with pytest.raises(ShapeError, match=message):
        se.compute(make_rectangle(rows=2), spec_string)
