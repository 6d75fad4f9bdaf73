"""The kinds of shape that a run was trained on, and the rejection of those that it cannot match."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, Self

import numpy as np

from ...errors import ShapeError
from ...match.components import estimate_boundary_length
from ...match.variant_search import Attempt
from ...match.variants import MIN_OPEN_BOUNDARY, ShapeVariants
from ...ops.core.spec import CleanedSurface
from ...ops.core.surface import Surface
from ...store.dataset import Dataset
from ...store.splits import get_split_names

# A shape is partial below this fraction of a complete shape's area.
MAX_PARTIAL_AREA = 0.75
_SAMPLES_PER_DATASET = 8
# Triangulations are the same if their valence histograms differ in at most this fraction of the vertices.
_MAX_VALENCE_DIFFERENCE = 0.02
# A partial shape's boundary is longer than those of complete shapes by at least this factor.
_MIN_BOUNDARY_RATIO = 1.5


@dataclass(frozen=True)
class TrainingCoverage:
    """What a run's training shapes had in common.

    Attributes:
        has_parts: whether any was a partial shape or a scan.
        max_boundary_length: the maximum `estimate_boundary_length` in a sample of them; None if unknown.
        valence_counts: the number of vertices with each number of triangles, if they shared one
            triangulation; otherwise None. It does not depend on the order of the vertices.
    """

    has_parts: bool = True
    max_boundary_length: float | None = None
    valence_counts: tuple[int, ...] | None = None

    @classmethod
    def from_datasets(cls, datasets: Sequence[Dataset]) -> Self:
        """Measure the training split of `datasets`."""
        has_parts, vertex_counts, boundary_lengths, histograms = False, set(), [], []
        for dataset in datasets:
            names = get_split_names(dataset, "train")
            training_names = set(names)
            for entry in (entry for name, entry in dataset.iter_entries() if name in training_names):
                has_parts |= entry.is_part or not entry.shape.arrays.keys().isdisjoint(
                    ["pixels", "viewpoint"]
                )
                vertex_counts.add(entry.sizes[0])
            for name in names[:: -(-len(names) // _SAMPLES_PER_DATASET)]:
                surface = dataset[name].cleaned(CleanedSurface())
                boundary_lengths.append(estimate_boundary_length(surface))
                histograms.append(_count_valences(surface))
        is_shared = len(vertex_counts) == 1 and all(_are_similar(histograms[0], item) for item in histograms)
        return cls(has_parts, max(boundary_lengths), histograms[0] if is_shared else None)

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> Self:
        """The inverse of `to_json`. A missing key raises KeyError."""
        counts = values["valence_counts"]
        return cls(values["has_parts"], values["max_boundary_length"], counts and tuple(counts))

    def to_json(self) -> dict[str, Any]:
        return {
            "has_parts": self.has_parts,
            "max_boundary_length": self.max_boundary_length,
            "valence_counts": self.valence_counts,
        }

    def check_triangulation(self, surface: Surface, name: str) -> None:
        """Raise ShapeError if the training shapes shared one triangulation, and `surface` has another."""
        if self.valence_counts is not None and not _are_similar(
            self.valence_counts, _count_valences(surface)
        ):
            raise ShapeError(
                f"{name} has another triangulation ({len(surface.vertices)} vertices) than the only one that "
                f"this run was trained on ({sum(self.valence_counts)} vertices), and its model depends on "
                "the triangulation. Train it on remeshed copies too, with `engine train --augment 12`"
            )

    def check_completeness(self, shapes: Sequence[ShapeVariants], attempt: Attempt) -> None:
        """Raise ShapeError if the training shapes were complete, and one of the matched `shapes` is partial.

        A long boundary alone is no proof, since a complete scan has holes. The shape must also be too small,
        by its units or by the map, or be a mesh that fails to match.
        """
        if self.has_parts:
            return
        surfaces = [
            shape.describe(item).surface for shape, item in zip(shapes, attempt.variants, strict=True)
        ]
        for side, (shape, surface) in enumerate(zip(shapes, surfaces, strict=True)):
            if not shape.is_open(attempt.variants[side]):
                continue
            complete_length = self.max_boundary_length
            if complete_length is None:
                complete_length = estimate_boundary_length(surfaces[1 - side])
            if estimate_boundary_length(surface) < _MIN_BOUNDARY_RATIO * complete_length + MIN_OPEN_BOUNDARY:
                continue
            area = min(surface.area / surface.unit**2, attempt.fit.stretch ** (-2 if side else 2))
            if area < MAX_PARTIAL_AREA or not (attempt.fit.is_good or surface.is_cloud):
                raise ShapeError(
                    f"{shape.name} is a partial shape, but this run was trained only on complete shapes. "
                    "Train it on partial copies too, with `engine train --augment 12`"
                )


def _count_valences(surface: Surface) -> tuple[int, ...]:
    return tuple(np.bincount(np.bincount(surface.triangles.ravel())).tolist())


def _are_similar(first: Sequence[int], second: Sequence[int]) -> bool:
    difference = sum(abs(a - b) for a, b in zip_longest(first, second, fillvalue=0))
    return difference <= _MAX_VALENCE_DIFFERENCE * sum(first)
