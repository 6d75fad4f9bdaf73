import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import splu

from shape_engine.errors import ShapeError
from shape_engine.ops.eigen import Factorisation
from shape_engine.ops.eigen.ldl import panels
from shape_engine.ops.eigen.pattern import Pattern


def make_random_definite(n, density, seed=0):
    weights = sparse.random_array((n, n), density=density, rng=seed)
    return sparse.csr_array(sparse.csgraph.laplacian(weights + weights.T) + sparse.eye_array(n))


def make_grid_laplacian(*sides):
    """The finite difference Laplacian of a regular grid, with a Dirichlet boundary."""
    laplacians = [
        sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side)) for side in sides
    ]
    matrix = laplacians.pop()
    for laplacian in laplacians:
        matrix = sparse.kronsum(matrix, laplacian)
    return sparse.csr_array(matrix)


def add_dense_row(matrix):
    row = -np.ones((1, matrix.shape[0])) / matrix.shape[0]
    return sparse.block_array([[np.array([[1e3]]), sparse.csr_array(row)], [row.T, matrix]], format="csr")


MATRICES = [
    *(make_random_definite(n, density) for n in (1, 2, 5, 33, 300) for density in (0, 0.005, 0.03, 0.3, 1)),
    make_random_definite(2000, 0.001),
    make_grid_laplacian(60, 70),
    make_grid_laplacian(12, 13, 14),
    add_dense_row(make_grid_laplacian(30, 30)),
    sparse.block_diag(
        [
            make_grid_laplacian(20, 20),
            make_grid_laplacian(3),
            make_grid_laplacian(400),
            make_grid_laplacian(25, 9),
        ],
        "csr",
    ),
]


@pytest.mark.parametrize("matrix", MATRICES)
def test_solve_recovers_a_known_solution(matrix):
    expected = np.random.default_rng(0).normal(size=(matrix.shape[0], 11))
    factorisation = Factorisation(matrix)
    np.testing.assert_allclose(factorisation.solve(matrix @ expected), expected, atol=1e-10)
    np.testing.assert_allclose(factorisation.solve(matrix @ expected[:, 0]), expected[:, 0], atol=1e-10)


@pytest.mark.parametrize("matrix", MATRICES)
def test_solution_is_bitwise_equal_for_any_thread_count(matrix, monkeypatch):
    expected = np.random.default_rng(0).normal(size=(matrix.shape[0], 11))
    monkeypatch.setattr(panels, "MAX_SERIAL_SIZE", 0)
    solutions = []
    for thread_count in 1, 2, 7:
        monkeypatch.setattr("shape_engine.ops.eigen.pattern.get_thread_count", lambda _, n=thread_count: n)
        solutions.append(Factorisation(matrix).solve(matrix @ expected))
    np.testing.assert_allclose(solutions[0], expected, atol=1e-10)
    assert len({solution.tobytes() for solution in solutions}) == 1


def test_growth_matches_dense_elimination_across_subtrees(monkeypatch):
    matrix = make_grid_laplacian(21, 23) - 2.3 * sparse.eye_array(483)
    monkeypatch.setattr(panels, "MAX_SERIAL_SIZE", 0)
    pattern = Pattern.from_matrices(matrix)
    pattern.factors.factor(pattern.extract_entries(matrix, "matrix"))
    schur, terms = matrix.toarray()[np.ix_(*[pattern.panels.order] * 2)], np.zeros(483)
    for j in range(483):
        terms[j + 1 :] += schur[j + 1 :, j] ** 2 / abs(schur[j, j])
        schur[j + 1 :, j + 1 :] -= np.outer(schur[j + 1 :, j], schur[j + 1 :, j] / schur[j, j])
    assert len(pattern.panels.parents) > 10
    np.testing.assert_allclose(pattern.factors.pivots, schur.diagonal(), rtol=1e-6)
    assert pattern.factors.compute_growth(terms + 1) == pytest.approx((terms / (terms + 1)).max())
    assert pattern.factors.compute_growth(np.ones(483)) == pytest.approx(terms.max())


def test_fill_is_at_most_ten_percent_above_superlu():
    matrix = make_grid_laplacian(70, 70)
    assert Pattern.from_matrices(matrix).panels.rows.size * 4 < 1.1 * splu(matrix.tocsc()).L.nnz


def test_pivots_count_negative_eigenvalues():
    matrix = make_grid_laplacian(15, 17) - 2.3 * sparse.eye_array(255)
    pattern = Pattern.from_matrices(matrix)
    pattern.factors.factor(pattern.extract_entries(matrix, "matrix"))
    assert np.sum(pattern.factors.pivots < 0) == np.sum(np.linalg.eigvalsh(matrix.toarray()) < 0)


def test_nan_in_one_column_does_not_propagate_to_others():
    rhs = np.ones((30, 9))
    rhs[3, 0] = np.nan
    matrix = make_grid_laplacian(5, 6)
    expected = np.linalg.solve(matrix.toarray(), rhs[:, 1:])
    np.testing.assert_allclose(Factorisation(matrix).solve(rhs)[:, 1:], expected, rtol=1e-12)


def test_invalid_input_is_rejected():
    with pytest.raises(ShapeError, match="`matrix` is not positive definite"):
        Factorisation(make_grid_laplacian(5, 6) - sparse.eye_array(30))
    with pytest.raises(
        ShapeError, match=r"`matrix` is not symmetric: entry \(0, 1\) is -1, but its transpose is 0"
    ):
        Factorisation(sparse.triu(make_grid_laplacian(5, 6)))
    with pytest.raises(ShapeError, match=r"`rhs` has shape \(29,\); expected \(30,\)"):
        Factorisation(make_grid_laplacian(5, 6)).solve(np.ones(29))
