import numpy as np
import pytest
import robust_laplacian
from scipy import linalg, sparse
from scipy.sparse.linalg import eigsh
from threadpoolctl import threadpool_limits

from shape_engine.errors import ShapeError, UsageError
from shape_engine.ops.eigen import ConvergenceError, eigenpairs, eigenpairs_of_family, slices
from tests.support.shapes import (
    apply_random_transform,
    concatenate_shapes,
    make_blob,
    make_rectangle,
    make_sphere,
    make_tetrahedron,
)


def compute_laplacian(shape):
    stiffness, mass = robust_laplacian.mesh_laplacian(np.array(shape.vertices), np.array(shape.faces))
    return sparse.csr_array(stiffness), mass.diagonal()


def assemble_finite_elements(shape, conductivity=(1, 1, 1)):
    """Return the stiffness matrix for a diagonal conductivity tensor, and the consistent mass matrix."""
    corners = shape.vertices[shape.faces]
    edges = np.roll(corners, 1, axis=1) - np.roll(corners, 2, axis=1)
    normals = np.cross(edges[:, 0], edges[:, 1])
    areas = np.linalg.norm(normals, axis=1)[:, None, None] / 2
    gradients = np.cross(normals[:, None], edges) / (4 * areas**2)
    coordinates = np.repeat(shape.faces, 3, axis=1).ravel(), np.tile(shape.faces, 3).ravel()
    blocks = areas * (gradients * conductivity) @ gradients.mT, areas * (1 + np.eye(3)) / 12
    return [sparse.csr_array((block.ravel(), coordinates)) for block in blocks]


def make_graph_laplacian(sources, targets, weights=1.0):
    n = max(np.max(sources), np.max(targets)) + 1
    adjacency = sparse.csr_array((np.broadcast_to(weights, len(sources)), (sources, targets)), shape=(n, n))
    return sparse.csr_array(sparse.csgraph.laplacian(adjacency + adjacency.T))


def make_path_laplacian(n):
    return make_graph_laplacian(np.arange(n - 1), np.arange(1, n))


def to_mass_matrix(mass):
    return mass if sparse.issparse(mass) else sparse.diags_array(mass)


def compute_dense_spectrum(stiffness, mass, k, shift=1.0):
    """Use the inverse pencil, which resolves the lowest eigenvalues for any range of masses."""
    mass = to_mass_matrix(mass).toarray()
    return 1 / linalg.eigh(mass, stiffness.toarray() + shift * mass, eigvals_only=True)[::-1][:k] - shift


def assert_valid_eigenpairs(stiffness, mass, k, expected=None, result=None, atol=None):
    values, vectors = result or eigenpairs(stiffness, mass, k)
    expected = compute_dense_spectrum(stiffness, mass, k) if expected is None else np.asarray(expected)
    atol = 1e-10 * expected[-1] if atol is None else atol
    np.testing.assert_allclose(values, expected, rtol=1e-5, atol=atol)
    assert values[0] >= 0 and (np.diff(values) >= 0).all()
    assert vectors.shape == (stiffness.shape[0], k) and vectors.flags.c_contiguous
    vectors, mass = vectors.astype(float), to_mass_matrix(mass)
    np.testing.assert_allclose(vectors.T @ (mass @ vectors), np.eye(k), atol=1e-5)
    # Residuals under the shifted inverse operator, which damps the float32 rounding noise.
    shift = values[-1] or 1.0
    smoothed = sparse.linalg.splu(sparse.csc_array(stiffness + shift * mass)).solve(mass @ vectors)
    errors = smoothed * (values + shift) - vectors
    assert np.sqrt(np.sum(errors * (mass @ errors), axis=0)).max() < 5e-5
    return values, vectors


@pytest.mark.parametrize("k", [1, 2, 9, 64, 100, 250, 400, 642])
def test_agrees_with_a_dense_solver(k):
    assert_valid_eigenpairs(*compute_laplacian(make_blob()), k, atol=1e-9)


def test_sphere_has_spherical_harmonics():
    stiffness, mass = compute_laplacian(make_sphere(4))
    values, _ = assert_valid_eigenpairs(
        stiffness, mass, 49, np.sort(eigsh(stiffness, 64, to_mass_matrix(mass), -0.01)[0])[:49]
    )
    degrees = np.repeat(np.arange(7), 2 * np.arange(7) + 1)
    np.testing.assert_allclose(values, degrees * (degrees + 1), rtol=0.02)


@pytest.mark.parametrize("k", [1, 3, 4])
def test_tetrahedron(k):
    assert_valid_eigenpairs(*compute_laplacian(make_tetrahedron()), k, [0, 2 / 3, 2 / 3, 2 / 3][:k])


@pytest.mark.parametrize("k", [5, 20, 21, 128])
def test_identical_components(k):
    spectrum = compute_dense_spectrum(*compute_laplacian(make_sphere(3)), 10)
    assert_valid_eigenpairs(
        *compute_laplacian(concatenate_shapes(*[make_sphere(3)] * 20)),
        k,
        np.repeat(spectrum, 20)[:k],
        atol=1e-9,
    )


@pytest.mark.parametrize("k", [64, 330])
def test_hundreds_of_components(k):
    body, small = compute_laplacian(make_blob()), compute_laplacian(make_tetrahedron())
    stiffness = sparse.block_diag([small[0]] * 300 + [body[0], sparse.csr_array((1, 1))], "csr")
    mass = np.concatenate([small[1] / 1e4] * 300 + [body[1], [1.0]])
    _, vectors = assert_valid_eigenpairs(
        stiffness, mass, k, np.append(np.zeros(301), compute_dense_spectrum(*body, 64))[:k], atol=1e-9
    )
    assert vectors[1200:-1, 0].all(), "the largest component comes first"


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_eigenvalues_scale_with_the_matrices(scale):
    stiffness, mass = compute_laplacian(make_blob())
    assert_valid_eigenpairs(
        stiffness, mass * scale**2, 40, compute_dense_spectrum(stiffness, mass, 40) / scale**2
    )
    assert_valid_eigenpairs(
        stiffness * scale**2, mass, 40, compute_dense_spectrum(stiffness, mass, 40) * scale**2
    )


def test_vectors_and_signs_are_invariant_to_rigid_motion_and_vertex_order():
    shape = make_blob(subdivisions=4)
    copy, order = apply_random_transform(shape)
    (_, expected), (_, actual) = (eigenpairs(*compute_laplacian(mesh), 64) for mesh in (shape, copy))
    np.testing.assert_allclose(actual, expected[order], atol=1e-4 * np.abs(expected).max())


def test_is_deterministic_and_does_not_modify_its_input():
    stiffness, mass = compute_laplacian(make_blob())
    before = stiffness.copy()
    first, second = eigenpairs(stiffness, mass, 20), eigenpairs(stiffness.tocoo(), sparse.diags(mass), 20)
    assert all(map(np.array_equal, first, second))
    assert np.array_equal(stiffness.data, before.data)


@pytest.mark.parametrize(("subdivisions", "k"), [(1, 42), (3, 50)])
def test_consistent_mass(subdivisions, k):
    assert_valid_eigenpairs(
        *assemble_finite_elements(concatenate_shapes(make_blob(0, subdivisions), make_blob(1, 1))), k
    )


def test_family():
    shape = make_blob()
    mass = compute_laplacian(shape)[1]
    family = [
        assemble_finite_elements(shape, conductivity)[0]
        for conductivity in [(100, 1, 1), (1, 10, 1), (1, 1, 1e4)]
    ]
    family.append(make_path_laplacian(len(mass)))
    for stiffness, result in zip(family, eigenpairs_of_family(iter(family), mass, 30), strict=True):
        assert_valid_eigenpairs(stiffness, mass, 30, result=result)


def test_dirichlet_strip_whose_spectrum_starts_far_from_zero():
    line = sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(3000, 3000))
    stiffness = line + 2 * sparse.eye_array(3000)
    values, _ = assert_valid_eigenpairs(
        stiffness, np.ones(3000), 20, 4 - 2 * np.cos(np.arange(1, 21) * np.pi / 3001)
    )
    np.testing.assert_allclose(values - 2, 2 - 2 * np.cos(np.arange(1, 21) * np.pi / 3001), rtol=1e-6)


def test_penalised_vertices_act_as_a_boundary():
    stiffness, mass = compute_laplacian(make_blob())
    penalty = sparse.diags_array(1e30 * (np.arange(len(mass)) < 30))
    assert_valid_eigenpairs(
        stiffness + penalty, mass, 30, compute_dense_spectrum(stiffness[30:, 30:], mass[30:], 30)
    )


@pytest.mark.parametrize(("n", "k"), [(20_000, 3), (20_000, 40), (1500, 500)])
def test_path_graph(n, k):
    assert_valid_eigenpairs(
        make_path_laplacian(n), np.ones(n), k, 4 * np.sin(np.arange(k) * np.pi / (2 * n)) ** 2, atol=1e-14
    )


@pytest.mark.parametrize(("arm_count", "arm_length", "k"), [(700, 1, 40), (30, 30, 45), (30, 30, 70)])
def test_multiplicities_beyond_the_block_in_one_component(arm_count, arm_length, k):
    outer = np.arange(1, arm_count * arm_length + 1)
    stiffness = make_graph_laplacian(np.maximum(outer - arm_count, 0), outer)
    assert_valid_eigenpairs(stiffness, np.ones(len(outer) + 1), k)


def test_complete_graph_causes_a_breakdown_in_every_block():
    assert_valid_eigenpairs(sparse.csr_array(344 * np.eye(344) - 1), np.ones(344), 79, [0] + [344] * 78)


def test_eigenvalues_clustered_at_the_lowest():
    rng = np.random.default_rng(0)
    mass = 10 ** rng.uniform(-8, 0, 400)
    stiffness = make_graph_laplacian(np.arange(399), np.arange(1, 400), 10 ** rng.uniform(-8, 0, 399))
    assert_valid_eigenpairs(stiffness + sparse.diags_array(mass), mass, 11)


def test_tiny_component_with_an_exactly_zero_pivot():
    stiffness, mass = compute_laplacian(make_blob())
    small = sparse.csr_array([[1.0, -1], [-1, 1]])
    values, _ = eigenpairs(sparse.block_diag([stiffness, small]), np.append(mass, [2.0**-80] * 2), 13)
    np.testing.assert_allclose(values, np.append(0, compute_dense_spectrum(stiffness, mass, 12)), 1e-5, 1e-9)


def test_tiny_components_keep_their_zero_eigenvalues():
    components = [compute_laplacian(make_blob(seed, 1 if seed else 3)) for seed in range(9)]
    mass = np.concatenate([mass * (1e-20 if len(mass) < 100 else 1) for _, mass in components])
    expected = np.append(np.zeros(8), compute_dense_spectrum(*components[0], 12))
    np.testing.assert_allclose(
        eigenpairs(sparse.block_diag([w for w, _ in components]), mass, 20)[0], expected, 1e-5, 1e-9
    )


def test_large_result_is_independent_of_the_thread_count():
    stiffness, mass = sparse.kronsum(make_path_laplacian(170), make_path_laplacian(210)), np.ones(170 * 210)
    rows, columns = (4 * np.sin(np.arange(12) * np.pi / (2 * side)) ** 2 for side in (170, 210))
    with threadpool_limits(1):
        _, vectors = assert_valid_eigenpairs(
            stiffness, mass, 12, np.sort(np.add.outer(rows, columns), axis=None)[:12]
        )
    with threadpool_limits(2):
        assert np.array_equal(eigenpairs(stiffness, mass, 12)[1], vectors)


@pytest.mark.parametrize("link_weight", [1e-7, 1e-20])
@pytest.mark.parametrize("k", [8, 40])
def test_nearly_disconnected_graph(link_weight, k):
    weights = np.where(np.arange(1, 600) % 30, 1, link_weight)
    stiffness = make_graph_laplacian(np.arange(599), np.arange(1, 600), weights)
    assert_valid_eigenpairs(
        stiffness, np.ones(600), k, compute_dense_spectrum(stiffness, np.ones(600), k, 1e-4), atol=1e-13
    )


@pytest.mark.parametrize(("side", "k"), [(10, 20), (26, 60)])
def test_masses_spanning_fourteen_orders_of_magnitude(side, k):
    stiffness, mass = compute_laplacian(make_rectangle(1, 1.3, side, side))
    mass *= 10 ** np.random.default_rng(0).uniform(-14, 0, len(mass))
    _, vectors = assert_valid_eigenpairs(
        stiffness, mass, k, compute_dense_spectrum(stiffness, mass, k, 1e3), atol=1e-7
    )
    np.testing.assert_allclose(vectors[:, 0], mass.sum() ** -0.5, rtol=1e-4)


def test_point_cloud():
    points = np.random.default_rng(0).normal(size=(700, 3))
    assert_valid_eigenpairs(
        *robust_laplacian.point_cloud_laplacian(points / np.linalg.norm(points, axis=1)[:, None]), 50
    )


def test_a_matrix_rounded_to_float32_is_accepted():
    stiffness, mass = compute_laplacian(make_blob())
    values, _ = eigenpairs(stiffness.astype(np.float32), mass.astype(np.float32), 20)
    np.testing.assert_allclose(values, compute_dense_spectrum(stiffness, mass, 20), rtol=1e-5, atol=1e-5)


def test_vertices_without_mass_get_zero_rows():
    stiffness, mass = compute_laplacian(make_blob())
    padded = sparse.block_diag([np.zeros((2, 2)), stiffness]), np.append([0, 0], mass)
    vectors = eigenpairs(*padded, 12)[1]
    assert not vectors[:2].any() and np.array_equal(vectors[2:], eigenpairs(stiffness, mass, 12)[1])
    with pytest.raises(ShapeError, match="`k` is 643; expected at most 642"):
        eigenpairs(*padded, 643)


def make_single_entry(n, row, column, value):
    return sparse.csr_array(([value], ([row], [column])), shape=(n, n))


@pytest.mark.parametrize("subdivisions", [1, 3])
@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (
            lambda w, m, n: (w + make_single_entry(n, 7, 7, np.nan), m),
            "`stiffness` contains NaN .* first in row 7",
        ),
        (lambda w, m, n: (w, np.append(m[1:], np.inf)), "`mass` contains NaN or infinity"),
        (lambda w, m, n: (w, np.append(-1, m[1:])), "`mass` is -1 at vertex 0"),
        (lambda w, m, n: (w, np.append(0, m[1:])), "vertex 0 has no mass"),
        (
            lambda w, m, n: (w + make_single_entry(n, 3, 30, 0.01), m),
            r"not symmetric: entry \(3, 30\)",
        ),
        (lambda w, m, n: (w, m[1:]), "rows; expected .*, as in `mass`"),
        (lambda w, m, n: (w[1:], m), "expected a square matrix"),
        (lambda w, m, n: (1j * w, m), "expected a real matrix"),
        (lambda w, m, n: (-w, m), "not positive semi-definite"),
        (lambda w, m, n: (w - 0.1 * to_mass_matrix(m), m), "not positive semi-definite"),
        (
            lambda w, m, n: (w + make_single_entry(n, 3, 30, 1e3) + make_single_entry(n, 30, 3, 1e3), m),
            "not positive semi-definite",
        ),
        (lambda w, m, n: (w, w - to_mass_matrix(m)), "`mass` is not positive definite"),
    ],
)
def test_invalid_input_is_rejected(corrupt, message, subdivisions):
    stiffness, mass = compute_laplacian(make_blob(0, subdivisions))
    with pytest.raises(ShapeError, match=message):
        eigenpairs(*corrupt(stiffness, mass, len(mass)), 10)


@pytest.mark.parametrize("k", [0, -1, 2.5])
def test_k_must_be_a_positive_integer(k):
    with pytest.raises(UsageError, match=f"`k` is {k}; expected an integer"):
        eigenpairs(*compute_laplacian(make_tetrahedron()), k)


def test_failure_to_converge_raises(monkeypatch):
    monkeypatch.setattr(slices, "_TOLERANCE", -1.0)
    with pytest.raises(ConvergenceError, match="did not converge"):
        eigenpairs(*compute_laplacian(make_blob()), 10)


def test_missing_eigenvalue_is_detected_and_recomputed(monkeypatch):
    def drop_one_eigenpair(pencil, shift, below_count, slice_size, *args):
        monkeypatch.undo()
        values, vectors = slices._solve_slice(pencil, shift, below_count, slice_size + 1, *args)
        return np.delete(values, 5), np.delete(vectors, 5, axis=1)

    monkeypatch.setattr(slices, "_solve_slice", drop_one_eigenpair)
    assert_valid_eigenpairs(*compute_laplacian(make_blob()), 30)
