import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import norm

import shape_engine as se
from shape_engine.match.metrics import curves
from shape_engine.match.metrics.retrieval import compute_shape_dna, rank_leave_one_out
from tests.support.shapes import apply_random_transform, make_blob, make_sphere, make_tetrahedron


def test_princeton_curve_counts_exact_matches_at_radius_zero():
    x, y = curves.compute_princeton_curve(np.array([0, 0, 0.011, 0.3]))
    assert (x[0], y[0], y[x > 0.011][0], y[-1]) == (0, 0.5, 0.75, 0.75)


def test_ranks_equal_a_full_sort_across_blocks(monkeypatch):
    monkeypatch.setattr(curves, "_BLOCK_ENTRIES", 5000)
    rng = np.random.default_rng(0)
    candidates = (1e3 + rng.normal(size=(300, 4))).astype(np.float32)
    true_rows, mirror_rows = rng.integers(300, size=(2, 200))
    queries = candidates[true_rows] + 0.5 * rng.normal(size=(200, 4))
    asymmetric, symmetric = curves.sample_descriptor_matches(queries, candidates, true_rows, mirror_rows, rng)
    ranks = 1 + cdist(queries, candidates).argsort(axis=1).argsort(axis=1)
    true_ranks, mirror_ranks = ranks[np.arange(200), true_rows], ranks[np.arange(200), mirror_rows]
    np.testing.assert_array_equal(asymmetric.ranks, true_ranks)
    np.testing.assert_array_equal(symmetric.ranks, np.minimum(true_ranks, mirror_ranks))
    assert curves.cmc(asymmetric).y[4] == (true_ranks <= 5).mean()


def test_ties_count_against_a_constant_descriptor():
    rows, indices = np.ones((200, 3)), np.arange(200)
    samples = curves.sample_descriptor_matches(rows, rows, indices, indices, np.random.default_rng(0))[0]
    assert not curves.cmc(samples).y.any()
    assert not curves.roc(samples).y[:-1].any()
    assert rank_leave_one_out(rows[:4], list("aabb")).average_precisions == pytest.approx([1 / 3] * 4)


def test_roc_of_two_gaussians_equals_its_closed_form():
    positives, negatives = np.random.default_rng(0).normal([[0], [2]], size=(2, 400_000))
    rates, actual = curves.roc(curves.DescriptorSamples(None, positives, negatives))
    np.testing.assert_allclose(actual, norm.cdf(2 + norm.ppf(rates)), atol=0.01)


def test_leave_one_out_rankings_of_points_on_a_line():
    # Class c has one member, which is ranked but is not a query.
    rankings = rank_leave_one_out(np.array([[0.0], [1], [2.5], [4.5], [9], [30]]), list("aababc"))
    assert rankings.queries.tolist() == [0, 1, 2, 3, 4]
    assert rankings.nearest.tolist() == [1, 0, 1, 2, 3]
    assert rankings.average_precisions == pytest.approx([5 / 6, 5 / 6, 1 / 4, 1 / 2, 1 / 2])
    assert rankings.curve.y[[0, -1]] == pytest.approx([(2 + 1 / 4 + 1) / 5, (4 / 3 + 1 / 4 + 1) / 5])


def test_shape_dna_is_invariant_to_pose_and_scale():
    shapes = make_blob(), apply_random_transform(make_blob(), scale=1e3)[0], make_blob(1), make_tetrahedron()
    original, transformed, other, tiny = (compute_shape_dna(se.compute(s, "eigenbasis:k=40")) for s in shapes)
    assert np.abs(original - transformed).max() < 1e-4 < 1e-2 < np.abs(original - other).max()
    assert tiny.shape == original.shape
    np.testing.assert_array_equal(tiny[3:], 1)


def test_shape_dna_of_a_sphere_equals_its_closed_form():
    # lambda = l (l + 1) with multiplicity 2 l + 1, and the area is 4 pi.
    expected = np.repeat([2, 6, 12], [3, 5, 7]) / np.arange(1, 16)
    actual = compute_shape_dna(se.compute(make_sphere(), "eigenbasis:k=40"))
    np.testing.assert_allclose(actual[:15], expected, rtol=0.03)
