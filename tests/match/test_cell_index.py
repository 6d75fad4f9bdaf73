import numpy as np
import pytest
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from shape_engine.errors import UsageError
from shape_engine.match import nearest_rows
from shape_engine.match.neighbours import cell_index
from shape_engine.match.neighbours.cell_index import Cells, build_cells, search_cells


def sample_manifold(count, seed, noise_std=0.0):
    """Return (count, 40) float32 points near a fixed 2-manifold."""
    rng, frequencies = np.random.default_rng(seed), np.random.default_rng(0).normal(size=(2, 40))
    points = np.sin(6 * rng.random((count, 2)) @ frequencies)
    return (points + noise_std * rng.normal(size=(count, 40))).astype(np.float32)


@pytest.mark.parametrize("noise_std", [0, 0.1, 3])
def test_pruned_search_is_exact_at_any_distance_from_the_manifold(noise_std):
    queries, candidates = sample_manifold(600, 1, noise_std), sample_manifold(3000, 2)
    expected = cdist(queries, candidates).argmin(axis=1)
    np.testing.assert_array_equal(nearest_rows(queries, candidates), expected)


def test_nearest_rows_equal_kd_tree_across_tiles():
    rng = np.random.default_rng(0)
    queries, candidates = 1e3 + rng.normal(size=(700, 8)), 1e3 + rng.normal(size=(9000, 8))
    np.testing.assert_array_equal(nearest_rows(queries, candidates), KDTree(candidates).query(queries)[1])


def test_cells_resolve_queries_near_the_manifold_and_skip_distant_ones():
    candidates, queries = sample_manifold(3000, 2), sample_manifold(300, 1, 0.05)
    cells, expected = build_cells(candidates), cdist(queries, candidates).argmin(axis=1)
    np.testing.assert_array_equal(search_cells(queries, candidates, cells), expected)
    assert (search_cells(sample_manifold(300, 1, 30), candidates, cells) < 0).mean() > 0.5


def test_result_is_independent_of_the_cells():
    queries, candidates = sample_manifold(300, 1), sample_manifold(900, 2)
    random_cells = Cells(np.random.default_rng(0).permutation(900), np.arange(0, 901, 9))
    expected = nearest_rows(queries, candidates)
    np.testing.assert_array_equal(nearest_rows(queries, candidates, random_cells), expected)


@pytest.mark.parametrize("scale", [1e-25, 1, 1e25])
def test_each_row_is_its_own_nearest_neighbour_at_any_scale(scale):
    rows = scale * sample_manifold(1000, 1).astype(float)
    np.testing.assert_array_equal(nearest_rows(rows, rows), np.arange(1000))


def test_identical_candidates_give_valid_indices():
    assert set(nearest_rows(sample_manifold(300, 1), np.ones((50, 40)))) <= set(range(50))


def test_nan_is_rejected():
    with pytest.raises(UsageError, match="NaN"):
        nearest_rows(np.full((300, 40), np.nan), sample_manifold(50, 1))


def test_search_is_exact_when_candidates_exceed_the_cache(monkeypatch):
    monkeypatch.setattr(cell_index, "_OVERSAMPLING", 1)
    monkeypatch.setattr(cell_index, "_CACHE_BYTES", 0)
    queries, candidates = sample_manifold(600, 1, 0.05), np.repeat(sample_manifold(100, 2), 30, axis=0)
    actual = nearest_rows(queries, candidates)
    np.testing.assert_array_equal(actual // 30, cdist(queries, candidates).argmin(axis=1) // 30)
