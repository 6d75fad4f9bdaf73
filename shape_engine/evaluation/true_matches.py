"""Ground-truth correspondences between labelled shapes. All vertex indices are those of the files."""

from typing import NamedTuple

import numpy as np

from ..ops.core.arrays import Array
from ..ops.core.ground_truth import GroundTruth
from ..store.dataset import Record
from ..store.entry import MIRRORED_TRUTH_EXTRA


class TrueMatches(NamedTuple):
    """The ground truth of a pair at its p evaluated vertices.

    Attributes:
        source_vertices: (p,) the evaluated vertices of the source.
        target_vertices: (p,) their true matches on the target.
        symmetric_vertices: (p,) the mirror images of the true matches; None without symmetric ground truth.
    """

    source_vertices: Array
    target_vertices: Array
    symmetric_vertices: Array | None


class LabelToVertexIndex(NamedTuple):
    """The vertex of each of the k labels of a target shape.

    Attributes:
        labels: (k,) unique and sorted.
        vertices: (k,) the vertex of each label.
        symmetric_vertices: (k,) the mirror image of that vertex, or the vertex itself where the image is
            missing; None without symmetric ground truth.
    """

    labels: Array
    vertices: Array
    symmetric_vertices: Array | None

    def find_matches(self, source: Record) -> TrueMatches:
        """Return the true matches of the vertices of `source` whose labels the target also has."""
        ground_truth = _load_ground_truth(source)
        if "parent" in source.entry.origin:
            # The first vertex of a label is the nearest to it; the others are only approximate.
            ground_truth = _deduplicate_labels(ground_truth)
        is_shared = np.isin(ground_truth.labels, self.labels)
        rows = np.searchsorted(self.labels, ground_truth.labels[is_shared])
        symmetric_vertices = None if self.symmetric_vertices is None else self.symmetric_vertices[rows]
        return TrueMatches(ground_truth.vertices[is_shared], self.vertices[rows], symmetric_vertices)


def build_label_index(record: Record) -> LabelToVertexIndex:
    """Return the index of the labels of `record`, which can be reused for many sources."""
    direct = _deduplicate_labels(_load_ground_truth(record))
    if MIRRORED_TRUTH_EXTRA not in record.entry.extras:
        return LabelToVertexIndex(direct.labels, direct.vertices, None)
    payload = record.dataset.store.read(record.entry.extras[MIRRORED_TRUTH_EXTRA])
    symmetric = _deduplicate_labels(GroundTruth.unpack(payload))
    _, rows, symmetric_rows = np.intersect1d(
        direct.labels, symmetric.labels, assume_unique=True, return_indices=True
    )
    symmetric_vertices = direct.vertices.copy()
    symmetric_vertices[rows] = symmetric.vertices[symmetric_rows]
    return LabelToVertexIndex(direct.labels, direct.vertices, symmetric_vertices)


def find_true_matches(source: Record, target: Record) -> TrueMatches:
    """Return the ground truth of the map from `source` to `target`, at the labels that they share."""
    return build_label_index(target).find_matches(source)


def _load_ground_truth(record: Record) -> GroundTruth:
    if (ground_truth := record.truth) is not None:
        return ground_truth
    # Shapes derived from an unlabelled parent are labelled with its vertex indices.
    indices = np.arange(len(record.shape.vertices))
    return GroundTruth(indices, indices)


def _deduplicate_labels(ground_truth: GroundTruth) -> GroundTruth:
    labels, first_rows = np.unique(ground_truth.labels, return_index=True)
    return GroundTruth(ground_truth.vertices[first_rows], labels)
