"""The Princeton, CMC and ROC curves (Boscaini 2017, section 7.2.1)."""

from typing import NamedTuple

import numpy as np

from ...ops.core.arrays import Array, compute_dots, compute_norms

RADII = np.linspace(0, 0.25, 101)
RANKS = np.arange(1, 101)
FALSE_POSITIVE_RATES = np.geomspace(1e-3, 1, 61)

_BLOCK_ENTRIES = 1 << 22


class Curve(NamedTuple):
    """The points of a curve, as two arrays of equal length."""

    x: Array
    y: Array

    def to_lists(self) -> dict[str, list[float]]:
        """Return the JSON form, rounded to six decimals."""
        return {"x": self.x.round(6).tolist(), "y": self.y.round(6).tolist()}


class DescriptorSamples(NamedTuple):
    """The quality of descriptors at p points.

    Attributes:
        ranks: (p,) the 1-based rank of the true match among the target's vertices, by descriptor distance.
        positives: (p,) the descriptor distance to the true match.
        negatives: (p,) the descriptor distance to a random other vertex.
    """

    ranks: Array
    positives: Array
    negatives: Array


def compute_princeton_curve(errors: Array) -> Curve:
    """Return the fraction of `errors` (p,) that are at most r, for each r in `RADII`."""
    return _compute_empirical_cdf(errors, RADII)


def cmc(samples: DescriptorSamples) -> Curve:
    """Return the fraction of `samples` whose true match is among the k nearest, for each k in `RANKS`."""
    return _compute_empirical_cdf(samples.ranks, RANKS)


def roc(samples: DescriptorSamples) -> Curve:
    """Return the true positive rate of a distance threshold on `samples`, at `FALSE_POSITIVE_RATES`."""
    thresholds = np.quantile(samples.negatives, FALSE_POSITIVE_RATES, method="inverted_cdf")
    rates = np.searchsorted(np.sort(samples.positives), thresholds, side="left") / len(samples.positives)
    return Curve(FALSE_POSITIVE_RATES, np.append(rates[:-1], 1.0))


def sample_descriptor_matches(
    queries: Array, candidates: Array, true_rows: Array, symmetric_rows: Array, rng: np.random.Generator
) -> tuple[DescriptorSamples, DescriptorSamples]:
    """Rank each query's true match among the candidates. A tie counts against the true match.

    Args:
        queries: (p, d) descriptors.
        candidates: (m, d) descriptors.
        true_rows: (p,) the index of each query's true match among the candidates.
        symmetric_rows: (p,) the index of that match's mirror image.
        rng: Selects the negatives.

    Returns:
        The samples of the asymmetric setting, and of the symmetric one, where either match is correct.
    """
    centre = candidates.mean(axis=0, dtype=np.float64)
    queries, candidates = queries - centre, candidates - centre
    ranks, squared_norms = np.empty((2, len(queries)), np.int32), compute_dots(candidates, candidates)
    step = max(1, _BLOCK_ENTRIES // len(candidates))
    for block in (slice(start, start + step) for start in range(0, len(queries), step)):
        scores = -2 * queries[block] @ candidates.T
        scores += squared_norms
        for index, rows in enumerate((true_rows, symmetric_rows)):
            ranks[index, block] = (scores <= np.take_along_axis(scores, rows[block, None], 1)).sum(axis=1)
    negative_rows = (true_rows + rng.integers(1, len(candidates), len(queries))) % len(candidates)
    positives = [compute_norms(queries - candidates[rows]) for rows in (true_rows, symmetric_rows)]
    negatives = compute_norms(queries - candidates[negative_rows])
    asymmetric = DescriptorSamples(ranks[0], positives[0], negatives)
    return asymmetric, DescriptorSamples(ranks.min(axis=0), np.minimum(*positives), negatives)


def _compute_empirical_cdf(values: Array, bounds: Array) -> Curve:
    return Curve(bounds, np.searchsorted(np.sort(values), bounds, side="right") / len(values))
