"""Ground-truth correspondence, as labels on vertices."""

import numpy as np

from .arrays import Array
from .result import Result, result_class


@result_class
class GroundTruth(Result):
    """Pairs (`vertices[i]`, `labels[i]`), both 0-based.

    A vertex may have several labels or none. If several vertices have the same label, the one that
    represents it best is listed first.

    Attributes:
        vertices: (p,) vertex indices in the source file.
        labels: (p,) label indices.
    """

    vertices: Array
    labels: Array


def find_corresponding_vertices(source: GroundTruth, target: GroundTruth) -> tuple[Array, Array]:
    """Join two ground truths on their labels.

    Returns:
        The vertices of `source` whose label occurs in `target`, and for each the first vertex of `target`
        with that label.
    """
    labels, first = np.unique(target.labels, return_index=True)
    shared = np.isin(source.labels, labels)
    return source.vertices[shared], target.vertices[first[np.searchsorted(labels, source.labels[shared])]]
