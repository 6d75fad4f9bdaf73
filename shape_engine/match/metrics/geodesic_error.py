"""The geodesic error of vertex maps (Kim et al. 2011)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...errors import UsageError, suggest
from ...ops.core.arrays import Array, compute_norms
from ...ops.core.surface import Surface
from ...ops.geometry.geodesics.solver import Metric
from .shortest_paths import compute_path_lengths

_GEODESICS = {"edges": "edge-path", "exact": "exact geodesic"}
_DIVISORS = {"area": "the square root of area", "diameter": "the geodesic diameter"}
# Vertices whose normalized distance is below this are duplicates up to rounding, as along a seam.
_DUPLICATE_TOLERANCE = 1e-5


@dataclass(frozen=True)
class ErrorProtocol:
    """The definition of a geodesic error.

    Attributes:
        geodesics: "edges" for shortest edge paths, or "exact" for polyhedral distances.
        over: The normalization: "area" divides by the square root of the area, and "diameter" by the
            geodesic diameter.

    Raises:
        UsageError: If either value is unknown.
    """

    geodesics: str = "edges"
    over: str = "area"

    def __post_init__(self) -> None:
        for name, choices in (("geodesics", _GEODESICS), ("over", _DIVISORS)):
            if (value := getattr(self, name)) not in choices:
                raise UsageError(f"unknown value {value!r} for `{name}`. {suggest(value, choices)}")

    def __str__(self) -> str:
        return f"{_GEODESICS[self.geodesics]} distance to the true match, over {_DIVISORS[self.over]}, x100"


DEFAULT_PROTOCOL = ErrorProtocol()


class GeodesicErrorMetric:
    """Geodesic errors on one target. All vertex indices are those of the target's file.

    Args:
        target: The target's cleaned surface.
        protocol: The distance and its normalization.
        file_vertices: (n, 3) the coordinates in the target's file. With them, the error at a vertex that
            cleaning removed is at least the Euclidean distance, even if both share a representative.

    Raises:
        ShapeError: If `protocol.geodesics` is "exact" and `target` is a point cloud.
    """

    def __init__(
        self, target: Surface, protocol: ErrorProtocol = DEFAULT_PROTOCOL, file_vertices: Array | None = None
    ) -> None:
        self._target, self._protocol = target, protocol
        has_removed_vertices = len(target.source_index) < len(target.surface_index)
        self._file_vertices = file_vertices if has_removed_vertices else None
        self._solver = Metric(target, "exact" if protocol.geodesics == "exact" else "edges")

    @property
    def size(self) -> float:
        """The length that errors are divided by, in the file's units."""
        return self._divisor / self._target.scale

    def compute_errors(self, predicted: Array, ground_truth: Array) -> Array:
        """Return (p,) the normalized distances between the vertices `predicted` and `ground_truth` (p,).

        A prediction on another connected component counts as the diameter, or as the bounding box's
        diagonal if that is longer.
        """
        starts, ends = self._target.surface_index[ground_truth], self._target.surface_index[predicted]
        if self._protocol.geodesics == "exact":
            distances = self._solver.between(starts, ends)
        else:
            distances = compute_path_lengths(self._solver.graph, starts, ends)
        if (disconnected := np.isinf(distances)).any():
            diagonal = float(compute_norms(np.ptp(self._target.vertices, axis=0)))
            distances[disconnected] = max(self._diameter, diagonal)
        errors: Array = distances / self._divisor
        if self._file_vertices is not None:
            chords = (
                compute_norms(self._file_vertices[predicted] - self._file_vertices[ground_truth]) / self.size
            )
            errors = np.where(chords > errors + _DUPLICATE_TOLERANCE, chords, errors)
        return errors

    def compute_symmetric_errors(self, predicted: Array, symmetric: Array, errors: Array) -> Array:
        """Return (p,) the errors when the mirror image of the true match is correct too.

        Args:
            predicted: (p,) the predicted vertices.
            symmetric: (p,) the mirror images of the true matches.
            errors: (p,) the result of `compute_errors` for the true matches.
        """
        vertices, index = self._target.vertices, self._target.surface_index
        chords = vertices.take(index[predicted], axis=0) - vertices.take(index[symmetric], axis=0)
        # The Euclidean distance is a lower bound, so most mirror images need no search.
        rows = compute_norms(chords) / self._divisor < errors
        result = errors.copy()
        result[rows] = np.minimum(errors[rows], self.compute_errors(predicted[rows], symmetric[rows]))
        return result

    @property
    def _divisor(self) -> float:
        return self._diameter if self._protocol.over == "diameter" else float(np.sqrt(self._target.area))

    @cached_property
    def _diameter(self) -> float:
        return self._solver.compute_diameter()[0]


def geodesic_errors(
    target: Surface, predicted: Array, ground_truth: Array, protocol: ErrorProtocol = DEFAULT_PROTOCOL
) -> Array:
    """Return (p,) the geodesic error of each prediction.

    Args:
        target: The target's cleaned surface.
        predicted, ground_truth: (p,) vertex indices of the target's file.
        protocol: By default, edge-path distances divided by the square root of the area.
    """
    return GeodesicErrorMetric(target, protocol).compute_errors(predicted, ground_truth)
