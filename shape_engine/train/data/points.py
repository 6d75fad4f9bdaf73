"""Sampling labelled points on the device. Output sizes are fixed, and a mask marks the valid points."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...ops.core.ground_truth import GroundTruth
from .batch import ShapeBatch
from .hashing import Purpose, generate_integers

ANNOTATIONS, LABEL_TABLE = "ground_truth.annotations", "ground_truth.label_table"
# With this many candidates, two shapes that share a sixteenth of their surface still yield every point.
_CANDIDATES_PER_POINT = 16
# Up to this many candidates, as with landmarks, repeats are found by comparing all pairs.
_MAX_PAIRWISE_COUNT = 512
_MIN_SLOT_COUNT = 1 << 14


def pack_ground_truth(ground_truth: GroundTruth) -> dict[str, Tensor]:
    """Return the (vertex, label) pairs, and a table of each label's best vertex plus 1, or 0 for none."""
    table = np.zeros(ground_truth.labels.max(initial=-1) + 1, np.int32)
    # The best vertex is listed first, and of repeated indices NumPy assigns the last.
    table[ground_truth.labels[::-1]] = ground_truth.vertices[::-1] + 1
    annotations = np.column_stack([ground_truth.vertices, ground_truth.labels]).astype(np.int32)
    return {ANNOTATIONS: torch.from_numpy(annotations), LABEL_TABLE: torch.from_numpy(table)}


class PointSampler(NamedTuple):
    """Selects up to `point_count` points in random order, from `candidate_count` of a shape's annotations.

    The cost therefore does not depend on the size of the shape.
    """

    point_count: int
    candidate_count: int

    @classmethod
    def from_limits(cls, point_count: int, max_annotation_count: int) -> "PointSampler":
        """Size a sampler for shapes with at most `max_annotation_count` (vertex, label) pairs."""
        candidate_count = max(1, min(max_annotation_count, _CANDIDATES_PER_POINT * point_count))
        return cls(min(point_count, candidate_count), candidate_count)

    def sample_labels(self, shapes: ShapeBatch) -> tuple[Tensor, Tensor, Tensor]:
        """Return vertices, their labels and the validity mask, each (b, point_count)."""
        vertices, labels, priorities = self._sample_candidates(shapes)
        priorities, selected = priorities.topk(self.point_count)
        return vertices.gather(1, selected), labels.gather(1, selected), priorities > 0

    def sample_matches(self, first: ShapeBatch, second: ShapeBatch) -> tuple[Tensor, Tensor, Tensor]:
        """Return corresponding vertices on both shapes and the validity mask, each (b, point_count).

        No valid vertex occurs twice, since a repeat would be its own negative.
        """
        anchors, labels, priorities = self._sample_candidates(first)
        matches = second.gather(LABEL_TABLE, labels).long()
        priorities, positives = priorities * (matches > 0), (matches - 1).clamp(min=0)
        for vertices in anchors, positives:
            priorities = priorities * (priorities == self._find_highest_priorities(vertices, priorities))
        priorities, selected = priorities.topk(self.point_count)
        return anchors.gather(1, selected), positives.gather(1, selected), priorities > 0

    def _find_highest_priorities(self, vertices: Tensor, priorities: Tensor) -> Tensor:
        """For each candidate, the highest priority among the candidates at its vertex."""
        if self.candidate_count <= _MAX_PAIRWISE_COUNT:
            return (priorities[:, None] * (vertices[:, :, None] == vertices[:, None])).amax(dim=2)
        # On a shape with more vertices than slots, a collision discards one of very many candidates.
        slot_count = max(_MIN_SLOT_COUNT, 2 * self.candidate_count)
        slots, highest = vertices % slot_count, priorities.new_zeros(len(vertices), slot_count)
        return highest.scatter_reduce_(1, slots, priorities, "amax").gather(1, slots)

    def _sample_candidates(self, shapes: ShapeBatch) -> tuple[Tensor, Tensor, Tensor]:
        """One annotation from each of equal strata, with distinct random priorities; 0 marks padding."""
        count, lengths = self.candidate_count, shapes.get_lengths(ANNOTATIONS)
        random_integers = generate_integers(shapes.keys, count, Purpose.POINTS)
        strata, span = torch.arange(count, device=lengths.device), lengths.clamp(min=count)
        indices = (strata * span + random_integers % span) // count
        vertices, labels = shapes.gather(ANNOTATIONS, indices).long().unbind(2)
        return vertices, labels, (random_integers * count + strata + 1) * (indices < lengths)
