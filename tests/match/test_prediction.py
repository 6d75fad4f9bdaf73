from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse import csr_array, random_array

from shape_engine.errors import UsageError
from shape_engine.match import composed_functional_map, composed_map, predicted_map
from shape_engine.match.functional_maps.spectra import load_spectrum
from shape_engine.match.soft_labels import keep_top_k_per_row
from tests.support.maps import compute_mean_error, make_complete_pair, with_labels


def make_soft_labels(seed):
    labels = csr_array(random_array((642, 900), density=0.015, rng=seed))
    return csr_array(labels / labels.sum(axis=1)[:, None])


def test_labels_compose_by_the_law_of_total_probability():
    source_labels, target_labels = make_soft_labels(0), make_soft_labels(1)
    posteriors = target_labels.toarray() / np.maximum(target_labels.sum(axis=0), 1e-300)
    dense = source_labels.toarray() @ posteriors.T
    np.testing.assert_array_equal(composed_map(source_labels, target_labels), dense.argmax(axis=1))

    source, target = map(load_spectrum, make_complete_pair()[:2])
    source, target = source.truncate(12), target.truncate(9)
    expected = (source.vectors.T * source.mass) @ (dense / dense.sum(axis=1)[:, None]) @ target.vectors
    actual = composed_functional_map(source_labels, target_labels, source, target)
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_top_k_keeps_the_largest_entries_of_each_row():
    dense = make_soft_labels(0).toarray()
    expected = np.where(dense >= np.sort(dense, axis=1)[:, [-5]], dense, 0)
    np.testing.assert_array_equal(keep_top_k_per_row(make_soft_labels(0), 5).toarray(), expected)


def test_vertex_with_no_shared_label_takes_the_match_of_a_neighbour():
    source, target, expected = make_complete_pair()
    is_unshared = np.arange(642) % 5 == 0
    source = with_labels(source, np.where(is_unshared, 642, expected), 643)
    actual = predicted_map(source, with_labels(target, np.arange(642), 643)).targets
    np.testing.assert_array_equal(actual[~is_unshared], expected[~is_unshared])
    assert compute_mean_error(target, actual[is_unshared], expected[is_unshared]) < 0.05


def test_shapes_with_no_shared_label_fall_back_to_wks():
    shape = make_complete_pair()[0]
    source, target = (with_labels(shape, np.full(642, label), 2) for label in (0, 1))
    np.testing.assert_array_equal(predicted_map(source, target).targets, np.arange(642))


def test_wrong_matches_have_low_confidence():
    source, target, ground_truth = make_complete_pair()
    rng, is_wrong = np.random.default_rng(0), np.arange(642) % 4 == 0
    descriptors = rng.normal(size=(642, 16))
    noisy = np.where(is_wrong[:, None], rng.normal(size=(642, 16)), descriptors[ground_truth])
    actual = predicted_map(replace(source, descriptors=noisy), replace(target, descriptors=descriptors))
    assert actual.confidence[~is_wrong].min() == 1
    assert actual.confidence[is_wrong].mean() < 0.3


def test_predictions_of_different_models_are_rejected():
    source, target, labels = make_complete_pair()
    source, target = (
        replace(source, descriptors=np.ones((642, 3))),
        replace(target, descriptors=np.ones((642, 2))),
    )
    with pytest.raises(UsageError, match="642 and 700 labels, from different models"):
        predicted_map(with_labels(source, labels, 642), with_labels(target, labels, 700))
    with pytest.raises(UsageError, match="3 and 2 descriptor channels, from different models"):
        predicted_map(source, target)
    with pytest.raises(UsageError, match="on both"):
        predicted_map(with_labels(replace(source, descriptors=None), labels, 642), target)
