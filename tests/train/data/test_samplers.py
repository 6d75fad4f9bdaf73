from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy import stats

from shape_engine.ops import GroundTruth
from shape_engine.train.data.batch import ShapeBatch
from shape_engine.train.data.hashing import RANDOM_LIMIT, Purpose, generate_integers
from shape_engine.train.data.points import PointSampler, pack_ground_truth
from shape_engine.train.data.samplers import PairSampler, TripletSampler
from shape_engine.train.data.windows import SamplingConfig, WindowSchedule


class FakeShapes(list):
    def __init__(self, groups, weights):
        super().__init__(SimpleNamespace(source=SimpleNamespace(weight=weight)) for weight in weights)
        self.group_by = lambda _: dict(enumerate(map(list, groups)))


def collate(ground_truths, key_offset=0):
    arrays = [pack_ground_truth(GroundTruth(*map(np.asarray, pair))) for pair in ground_truths]
    return ShapeBatch.from_arrays(arrays, torch.arange(len(arrays)) + key_offset)


def test_random_integers_are_uniform_uncorrelated_and_equal_in_numpy_and_torch():
    values = generate_integers(np.arange(200), 500, Purpose.POINTS)
    np.testing.assert_array_equal(generate_integers(torch.arange(200), 500, Purpose.POINTS), values)
    uniform = values / RANDOM_LIMIT
    assert stats.kstest(uniform.ravel(), "uniform").pvalue > 0.01
    assert stats.chisquare(np.bincount(values.ravel() % 64)).pvalue > 0.01
    other_purpose = generate_integers(np.arange(200), 500, Purpose.NETWORK)
    for other in np.roll(values, 1, 0), np.roll(values, 1, 1), other_purpose:
        assert abs(np.corrcoef(values.ravel(), other.ravel())[0, 1]) < 0.015


def test_pairs_are_two_shapes_of_one_group_in_proportion_to_their_weights():
    weights = np.array([6, 1, 1, 3, 1, 9])
    sampler = PairSampler(FakeShapes([[0, 1, 2], [3, 4], [5]], weights), SamplingConfig())
    pairs, keys = sampler.sample_shapes(np.arange(24_000))
    expected = {
        (a, b): 24_000 * weights[a] / 12 * weights[b] / (weights[group].sum() - weights[a])
        for group in ([0, 1, 2], [3, 4])
        for a in group
        for b in group
        if a != b
    }
    actual = Counter(map(tuple, pairs.tolist()))
    assert actual.keys() == expected.keys()
    assert stats.chisquare([actual[pair] for pair in expected], list(expected.values())).pvalue > 0.01
    assert len(np.unique(keys)) == keys.size


@pytest.mark.parametrize("window_size", [None, 8])
def test_a_triplets_negative_is_of_another_class_even_if_its_window_has_only_one(window_size):
    shapes = FakeShapes([range(16), range(16, 32), range(32, 48)], [1] * 48)
    triplets, _ = TripletSampler(shapes, SamplingConfig(window_size=window_size)).sample_shapes(
        np.arange(2000)
    )
    anchors, positives, negatives = triplets.T
    assert (anchors != positives).all() and (anchors // 16 == positives // 16).all()
    assert (anchors // 16 != negatives // 16).all() and len(set(negatives)) == 48


def test_windows_are_small_disjoint_between_ranks_and_cover_every_shape():
    groups = [range(500), range(500, 502), range(502, 640)]
    schedules = [WindowSchedule(groups, np.ones(640, int), SamplingConfig(0, rank, 2, 64)) for rank in (0, 1)]
    epoch = [schedule.get_window(index) for schedule in schedules for index in range(5)]
    assert sorted(np.concatenate([window.shape_indices for window in epoch])) == list(range(640))
    assert all(len(window.groups) < 90 and min(Counter(window.groups).values()) > 1 for window in epoch)
    assert schedules[0].samples_per_window == 4 * 64
    assert set(schedules[0].get_window(5).shape_indices) not in [
        set(window.shape_indices) for window in epoch
    ]


@pytest.mark.parametrize("candidate_count", [300, 600])
def test_matches_share_a_label_use_the_best_target_vertex_and_never_repeat_a_vertex(candidate_count):
    labels = np.arange(300)
    # Two labels a vertex; a partial shape whose labels each mark a second, worse vertex; a disjoint one.
    coarse, partial = (
        (labels // 2, labels),
        (np.r_[labels[:40] + 7, labels[:40] + 100], np.r_[labels[:40], labels[:40]]),
    )
    disjoint = (labels[:50], labels[250:])
    first, second = collate([coarse, coarse, partial]), collate([(299 - labels, labels), partial, disjoint])
    anchors, positives, mask = PointSampler(64, candidate_count).sample_matches(first, second)
    assert mask.sum(dim=1).tolist() == [64, 20, 0]
    assert torch.equal(anchors[0], (299 - positives[0]) // 2) and len(anchors[0].unique()) == 64
    assert torch.equal(anchors[1, mask[1]], (positives[1, mask[1]] - 7) // 2)


@pytest.mark.parametrize("annotation_count", [50, 64, 1000])
def test_every_annotation_is_equally_likely_however_many_candidates_there_are(annotation_count):
    labels = np.arange(annotation_count)
    vertices, sampled, mask = PointSampler(16, 64).sample_labels(collate([(labels + 5, labels)] * 2000))
    assert mask.all() and torch.equal(vertices, sampled + 5)
    assert stats.chisquare(np.bincount(sampled.ravel(), minlength=annotation_count)).pvalue > 0.001


@pytest.mark.parametrize("landmark_count", [2, 20, 600])
def test_every_landmark_of_sparse_labels_is_sampled(landmark_count):
    labels = np.arange(landmark_count)
    shapes = collate([(labels * (4 if landmark_count > 512 else 1 << 16), labels)] * 3)
    *_, mask = PointSampler.from_limits(1024, landmark_count).sample_matches(shapes, shapes)
    assert mask.shape == (3, landmark_count) and mask.all()
