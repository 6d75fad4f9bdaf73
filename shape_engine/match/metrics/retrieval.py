"""Shape retrieval by one embedding vector per shape (Boscaini 2017, section 7.3)."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...ops.core.arrays import Array, compute_dots
from ...ops.operators.spectral.eigenbasis import Basis
from .curves import Curve

SPECTRUM_LENGTH = 40
RECALLS = np.linspace(0, 1, 21)

_BLOCK_ENTRIES = 1 << 22


class Rankings(NamedTuple):
    """The results of q retrieval queries.

    Attributes:
        queries: (q,) the row index of each query.
        average_precisions: (q,) the average precision of each query.
        nearest: (q,) the row index of the nearest other shape.
        curve: The interpolated precision at `RECALLS`, averaged over the queries.
    """

    queries: Array
    average_precisions: Array
    nearest: Array
    curve: Curve


def rank_leave_one_out(embeddings: Array, classes: Sequence[str]) -> Rankings:
    """Rank all other shapes by distance, for each shape whose class has another member.

    A tie counts against the query.

    Args:
        embeddings: (n, d), one row per shape.
        classes: The class of each shape.
    """
    _, class_indices, class_sizes = np.unique(classes, return_inverse=True, return_counts=True)
    queries = np.flatnonzero(class_sizes[class_indices] > 1)
    averages, nearest, curve = [], [], np.zeros(len(RECALLS))
    for query, distances in zip(queries, _iter_distance_rows(embeddings, queries), strict=True):
        is_relevant = class_indices == class_indices[query]
        order = np.lexsort((is_relevant, distances))
        order = order[order != query]
        ranks = 1 + np.flatnonzero(is_relevant[order])
        precisions = np.arange(1, len(ranks) + 1) / ranks
        hit_counts = np.ceil(RECALLS * len(ranks) - 1e-9).clip(1).astype(int)
        curve += np.maximum.accumulate(precisions[::-1])[::-1][hit_counts - 1]
        averages.append(precisions.mean())
        nearest.append(order[0])
    return Rankings(queries, np.array(averages), np.array(nearest), Curve(RECALLS, curve / len(queries)))


def compute_shape_dna(basis: Basis) -> Array:
    """Return Shape-DNA (Reuter et al. 2006): lambda_i area / (4 pi i), for 0 < i < `SPECTRUM_LENGTH`.

    It is invariant to scale and isometry, and tends to 1 by Weyl's law. If `basis` has too few eigenvalues,
    the result is padded with that limit.
    """
    values = basis.values[1:SPECTRUM_LENGTH].astype(float) * basis.mass.sum(dtype=float)
    ratios = values / (4 * np.pi * np.arange(1, len(values) + 1))
    return np.pad(ratios, (0, SPECTRUM_LENGTH - 1 - len(ratios)), constant_values=1.0)


def _iter_distance_rows(embeddings: Array, queries: Array) -> Iterator[Array]:
    """Yield each query's squared distances to all rows, minus the query's squared norm."""
    centred = embeddings - embeddings.mean(axis=0, dtype=np.float64)
    squared_norms, step = compute_dots(centred, centred), max(1, _BLOCK_ENTRIES // len(centred))
    for start in range(0, len(queries), step):
        yield from squared_norms - 2 * centred[queries[start : start + step]] @ centred.T
