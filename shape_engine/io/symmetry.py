"""A symmetry map on labels, from which each shape's symmetric ground truth is derived."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from ..errors import ShapeError
from ..ops.core.arrays import Array
from ..ops.core.ground_truth import GroundTruth
from ..ops.core.result import Result
from .labels import ONE_BASED_HINT, read_integers
from .sources.files import prefix_errors

# Each shape stores the map under this name, so that a later ingest does not need the file.
SYMMETRY_EXTRA = "symmetry"


@dataclass(frozen=True, eq=False)
class Symmetry(Result):
    """A symmetry map.

    Attributes:
        mirrors: (label count,) int32. mirrors[i] is the label that is symmetric to label i.
    """

    mirrors: Array

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        """Read one 0-based label per line. Raises ShapeError if the file is unreadable or out of range."""
        with prefix_errors(str(path)):
            mirrors = read_integers(Path(path).read_bytes())
            if (is_invalid := (mirrors < 0) | (mirrors >= len(mirrors))).any():
                index, max_label = is_invalid.argmax(), len(mirrors) - 1
                hint = ONE_BASED_HINT if mirrors.min() > 0 and mirrors.max() == len(mirrors) else ""
                raise ShapeError(f"entry {index + 1} is {mirrors[index]}; expected 0 to {max_label}{hint}")
        return cls(mirrors.astype(np.int32))

    @property
    def digest(self) -> str:
        """The SHA-256 of the map, in hexadecimal."""
        return hashlib.sha256(self.mirrors.astype("<i4").tobytes()).hexdigest()

    def mirror_ground_truth(self, ground_truth: GroundTruth, label_count: int) -> GroundTruth:
        """Pair each label with the first vertex that has its symmetric label, where there is one.

        Raises:
            ShapeError: If the map does not have `label_count` entries.
        """
        if len(self.mirrors) != label_count:
            raise ShapeError(f"`symmetry` has {len(self.mirrors)} lines, but there are {label_count} labels")
        labels, first_indices = np.unique(ground_truth.labels, return_index=True)
        label_vertices = np.full(label_count, -1, np.int32)
        label_vertices[labels] = ground_truth.vertices[first_indices]
        valid_labels = np.flatnonzero(label_vertices[self.mirrors] >= 0).astype(np.int32)
        return GroundTruth(label_vertices[self.mirrors[valid_labels]], valid_labels)
