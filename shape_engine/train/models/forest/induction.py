"""Decision tree induction by information gain, in memory that is independent of the number of labels.

A node's samples stay sorted by label. A split's conditional entropy, times the number of samples, is the
sum over both children of (n log n - sum over labels of c log c), so one pass over the runs of equal labels
scores all of the node's candidate splits.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ....ops.core.arrays import Array
from ....ops.core.jit import kernel
from ....progress import Progress, skip_progress
from .trees import Trees


def grow_forest(
    features: Array,
    labels: Array,
    *,
    tree_count: int,
    max_depth: int,
    candidate_count: int = 64,
    min_leaf_size: int = 1,
    seed: int = 0,
    thread_count: int = 1,
    progress: Progress = skip_progress,
) -> Trees:
    """Fit a random forest.

    Args:
        features: (samples, columns).
        labels: (samples,) non-negative integers.
        tree_count: Number of trees, each fitted to all samples.
        max_depth: Maximum number of splits from a root to a leaf.
        candidate_count: Random splits that each node scores. A candidate is a column, with the midpoint of
            two of the node's samples as its threshold.
        min_leaf_size: Minimum number of samples in a leaf.
        seed: Determines the result, whatever `thread_count` is.
        thread_count: Number of trees that are fitted concurrently.
        progress: Called after each tree.
    """
    features, labels = np.ascontiguousarray(features, np.float32), labels.astype(np.int32)
    label_order = np.argsort(labels, kind="stable").astype(np.int32)
    counts = np.arange(len(labels) + 1)
    n_log_n = counts * np.log(np.maximum(counts, 1))

    def grow_tree(tree_seed: int) -> Trees:
        order = label_order.copy()
        next_nodes, columns, thresholds, leaf_ends = _grow_nodes(
            features, labels, order, n_log_n, max_depth, candidate_count, min_leaf_size, tree_seed
        )
        leaves = _compute_leaf_distributions(labels[order], leaf_ends)
        return Trees(np.zeros(1, np.int32), next_nodes, columns, thresholds, *leaves)

    trees: list[Trees] = []
    progress("growing trees", 0, tree_count)
    with ThreadPoolExecutor(thread_count) as executor:
        for tree in executor.map(grow_tree, np.random.SeedSequence(seed).generate_state(tree_count).tolist()):
            trees.append(tree)
            progress("growing trees", len(trees), tree_count)
    return Trees.concatenate(trees)


def _compute_leaf_distributions(labels: Array, leaf_ends: Array) -> tuple[Array, Array, Array]:
    """Return CSR offsets, labels and probabilities, from labels that are sorted by leaf and then by value."""
    is_run_start = np.concatenate([[True], labels[1:] != labels[:-1]])
    is_run_start[leaf_ends[:-1]] = True
    run_starts = np.flatnonzero(is_run_start)
    indptr = np.searchsorted(run_starts, np.concatenate([[0], leaf_ends]))
    leaf_sizes = np.repeat(np.diff(leaf_ends, prepend=0), np.diff(indptr))
    probabilities = np.diff(run_starts, append=len(labels)) / leaf_sizes
    return indptr, labels[run_starts], probabilities.astype(np.float32)


@kernel()
def _grow_nodes(
    features: Array,
    labels: Array,
    order: Array,
    n_log_n: Array,
    max_depth: int,
    candidate_count: int,
    min_leaf_size: int,
    seed: int,
) -> tuple[Array, Array, Array, Array]:
    """Return one tree's node arrays, and each leaf's end offset in `order`, which is permuted in place."""
    np.random.seed(seed)  # noqa: NPY002 (numba's generator, which is thread-local)
    capacity = 2 * min(len(order), 1 << min(max_depth, 40))
    next_nodes, leaf_ends = np.empty(capacity, np.int32), np.empty(capacity // 2, np.int64)
    columns, thresholds = np.zeros(capacity, np.int32), np.zeros(capacity, np.float32)
    candidates = np.empty(candidate_count, np.uint32), np.empty(candidate_count, np.float32)
    size, leaf_count, pending = 1, 0, [(0, 0, len(order), 0)]
    while pending:
        node, start, stop, depth = pending.pop()
        samples, best = order[start:stop], -1
        is_splittable = depth < max_depth and len(samples) >= 2 * min_leaf_size
        if is_splittable and labels[samples[0]] != labels[samples[-1]]:
            _sample_splits(features, samples, *candidates)
            best = _find_best_split(features, labels, samples, candidates, n_log_n, min_leaf_size)
        if best < 0:
            next_nodes[node], leaf_ends[leaf_count] = -1 - leaf_count, stop
            leaf_count += 1
        else:
            next_nodes[node], columns[node], thresholds[node] = size, candidates[0][best], candidates[1][best]
            middle = start + _partition_samples(features[:, columns[node]], samples, thresholds[node])
            pending.append((size + 1, middle, stop, depth + 1))
            pending.append((size, start, middle, depth + 1))
            size += 2
    return next_nodes[:size].copy(), columns[:size].copy(), thresholds[:size].copy(), leaf_ends[:leaf_count]


@kernel()
def _sample_splits(features: Array, samples: Array, columns: Array, thresholds: Array) -> None:
    for split in range(len(columns)):
        # One random double has enough bits for the column and both samples.
        uniform = np.random.random() * features.shape[1]  # noqa: NPY002
        columns[split] = column = int(uniform)
        uniform = (uniform - column) * len(samples)
        first, second = samples[int(uniform)], samples[int((uniform - int(uniform)) * len(samples))]
        thresholds[split] = (features[first, column] + features[second, column]) / 2


@kernel(fastmath=True)
def _find_best_split(
    features: Array, labels: Array, samples: Array, splits: tuple[Array, Array], n_log_n: Array, min_size: int
) -> int:
    """Return the split with the largest positive gain and `min_size` samples in each child, or -1."""
    (columns, thresholds), split_count, count = splits, len(splits[0]), len(samples)
    left_sizes, run_left = np.zeros(split_count, np.uint32), np.zeros(split_count, np.uint32)
    label_terms, run_length, min_entropy = np.zeros(split_count), 0, n_log_n[count] * (1 - 1e-9)
    for index in range(count):
        row, run_length = features[samples[index]], run_length + 1
        for split in range(split_count):
            run_left[split] += row[columns[split]] < thresholds[split]
        if index + 1 == count or labels[samples[index + 1]] != labels[samples[index]]:
            if run_length > 1:
                min_entropy -= n_log_n[run_length]
                for split in range(split_count):
                    left = run_left[split]
                    label_terms[split] += n_log_n[left] + n_log_n[np.uint32(run_length - left)]
            for split in range(split_count):
                left_sizes[split] += run_left[split]
                run_left[split] = 0
            run_length = 0
    best = -1
    for split in range(split_count):
        entropy = n_log_n[left_sizes[split]] + n_log_n[count - left_sizes[split]] - label_terms[split]
        if entropy < min_entropy and min_size <= left_sizes[split] <= count - min_size:
            best, min_entropy = split, entropy
    return best


@kernel()
def _partition_samples(values: Array, samples: Array, threshold: float) -> int:
    """Stably move the samples whose value is below `threshold` to the front, and return their count."""
    right, left_count, right_count = np.empty_like(samples), 0, 0
    for sample in samples:
        if values[sample] < threshold:
            samples[left_count], left_count = sample, left_count + 1
        else:
            right[right_count], right_count = sample, right_count + 1
    for index in range(right_count):
        samples[left_count + index] = right[index]
    return left_count
