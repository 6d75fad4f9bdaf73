from collections import Counter

import numpy as np
import pytest
import torch
from scipy.stats import entropy

import shape_engine as se
from shape_engine.errors import EngineError
from shape_engine.ops import Eigenbasis, GroundTruth
from shape_engine.progress import skip_progress
from shape_engine.train.models.forest.induction import _find_best_split, grow_forest
from shape_engine.train.models.forest.network import Forest
from shape_engine.train.models.forest.split_functions import compute_wave_signatures, sample_wave_parameters
from shape_engine.train.models.network import Example
from tests.support.shapes import make_blob


def make_clusters(seed, label_count=200, samples_per_label=8):
    centres = np.random.default_rng(0).normal(size=(label_count, 6))
    labels = np.tile(np.arange(label_count), samples_per_label)
    return np.random.default_rng(seed).normal(centres[labels], 0.1).astype("f"), labels


def test_best_split_maximizes_information_gain():
    features, labels = make_clusters(1, 20)
    rng, labels = np.random.default_rng(2), labels.astype(np.int32)
    columns, thresholds = rng.integers(6, size=30).astype(np.uint32), rng.normal(size=30).astype("f")
    entropies = [
        sum(
            len(side) * entropy(list(Counter(side).values()))
            for side in (labels[below], labels[~below])
            if len(side)
        )
        for below in (features[:, columns] < thresholds).T
    ]
    counts, order = np.arange(len(features) + 1), np.argsort(labels).astype(np.int32)
    n_log_n = counts * np.log(np.maximum(counts, 1))
    assert _find_best_split(features, labels, order, (columns, thresholds), n_log_n, 1) == np.argmin(
        entropies
    )


def test_leaves_store_the_label_distribution_of_their_samples():
    features, labels = make_clusters(1)
    tree = grow_forest(features, labels, tree_count=1, max_depth=3, min_leaf_size=20)
    predicted = tree.predict(features, 200, 200).toarray()
    leaves, leaf_indices = np.unique(predicted, axis=0, return_inverse=True)
    assert len(leaves) == 8
    for leaf, probabilities in enumerate(leaves):
        counts = np.bincount(labels[leaf_indices == leaf], minlength=200)
        np.testing.assert_allclose(probabilities, counts / counts.sum(), 1e-6)


def test_forest_generalizes_and_is_independent_of_thread_count():
    features, labels = make_clusters(1)
    serial, parallel = (
        grow_forest(features, labels, tree_count=8, max_depth=12, thread_count=n) for n in (1, 2)
    )
    for first, second in zip(serial, parallel, strict=True):
        np.testing.assert_array_equal(first, second)
    serial.validate(6, 200)
    predicted = serial.predict(make_clusters(2)[0], 200, 200)
    np.testing.assert_allclose(predicted.sum(axis=1), 1, 1e-5)
    assert np.mean(predicted.argmax(axis=1) == labels) > 0.95


def test_size_does_not_depend_on_the_number_of_labels():
    features, labels = make_clusters(1)
    few, many = (grow_forest(features, labels * step, tree_count=2, max_depth=10) for step in (1, 10**6))
    assert sum(array.nbytes for array in few) == sum(array.nbytes for array in many)


def test_split_functions_are_wave_kernel_signatures():
    basis, parameters = se.compute(make_blob(), "eigenbasis:k=40"), sample_wave_parameters(5, 40, 0)
    values, squares = basis.values * basis.unit**2, (basis.vectors * basis.unit) ** 2
    signatures = compute_wave_signatures(parameters, basis.values, basis.vectors, basis.unit)
    for (energy, width, size), actual in zip(parameters, signatures.T, strict=True):
        used = slice(1, int(size))
        expected = squares[:, used] @ np.exp(-((energy - np.log(values[used])) ** 2) / (2 * width**2))
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-12)


def make_small_forest(**options):
    return Forest({"basis": Eigenbasis(20)}, 0, trees=3, depth=6, functions=16, **options)


@pytest.fixture(scope="module")
def fitted_forest():
    inputs = [
        Forest.inputs({"basis": se.compute(make_blob(seed, 2), "eigenbasis:k=20")}) for seed in range(3)
    ]
    forest, ground_truth = make_small_forest(samples=300), GroundTruth(np.arange(162), np.arange(162))
    forest.fit((Example(item, ground_truth) for item in inputs), 162, 0, skip_progress)
    return forest, inputs[0]


def test_saved_trees_load_into_a_new_forest(fitted_forest):
    forest, inputs = fitted_forest
    loaded = make_small_forest()
    loaded.load_state_dict(forest.state_dict())
    np.testing.assert_array_equal(
        loaded.predict_labels(inputs).toarray(), forest.predict_labels(inputs).toarray()
    )


@pytest.mark.parametrize(
    ("name", "corrupt"),
    [
        ("roots", lambda array: array + 10**6),
        ("next_nodes", torch.zeros_like),
        ("next_nodes", lambda array: array - 10**6),
        ("next_nodes", lambda array: array.float()),
        ("columns", lambda array: array + 16),
        ("thresholds", lambda array: array[1:]),
        ("leaf_starts", lambda array: array * 2),
        ("leaf_starts", lambda array: array[:0]),
        ("labels", lambda array: array - 162),
        ("shares", lambda array: array * torch.nan),
        ("label_count", lambda count: count // 2),
    ],
)
def test_corrupt_trees_are_rejected(fitted_forest, name, corrupt):
    state = fitted_forest[0].state_dict()
    with pytest.raises(EngineError, match="corrupt"):
        make_small_forest().load_state_dict(state | {name: corrupt(state[name])})


@pytest.mark.parametrize("inputs", [(), ("hks",)])
def test_a_forest_is_trained_saved_and_used_like_any_run(blob_store, blob_files, tmp_path, inputs):
    trained = se.api.train(
        "blobs", tmp_path / "run", store=blob_store, model="forest", inputs=inputs, refine="none", workers=1
    )
    run = se.load_run(tmp_path / "run")
    np.testing.assert_array_equal(run.match(*blob_files[9:11]), trained.match(*blob_files[9:11]))
    forest_error, wks_error = (
        se.api.evaluate(model, "blobs", store=blob_store).mean_geodesic_error for model in (run, "wks")
    )
    assert forest_error < wks_error
