"""A model's prediction for one shape, and the vertex map between two predictions."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from ..errors import UsageError
from ..ops.core.arrays import Array, Sparse, compute_norms
from ..ops.core.result import Result
from ..ops.core.spec import Spec
from ..ops.core.surface import Surface
from ..ops.operators.descriptors.signatures import Wks
from .neighbours.search import nearest_rows
from .refinement.neighbourhoods import compute_vertex_spacing, find_nearest_marked
from .soft_labels import composed_map

# In characteristic lengths.
_MIN_SIMILARITY_WIDTH = 0.02


class OperatorSource(Protocol):
    """Provides the operators of one shape."""

    def cleaned[R: Result](self, spec: Spec[R]) -> R:
        """Return the result of `spec` on the cleaned surface: read if stored, else computed and cached."""


@dataclass(frozen=True, eq=False)
class Described:
    """A model's prediction for one shape.

    Attributes:
        surface: The cleaned surface, of n vertices.
        operators: The shape's operators, from which refinements read the eigenbasis.
        descriptors: (n, d), or None if the model predicts only `labels`.
        labels: CSR (n, label_count), the probabilities of each vertex's top-k labels. None for a
            descriptor model.
        summary: The global descriptor of the shape, from a retrieval model.
        partial: Whether the shape is a part or a scan of a larger object.
    """

    surface: Surface
    operators: OperatorSource
    descriptors: Array | None = None
    labels: Sparse | None = None
    summary: Array | None = None
    partial: bool = False


class SurfaceMap(NamedTuple):
    """A vertex map between two cleaned surfaces.

    Attributes:
        targets: (n,) the target vertex of each source vertex.
        confidence: (n,) from 0 to 1.
    """

    targets: Array
    confidence: Array

    def on_files(self, source: Surface, target: Surface) -> "SurfaceMap":
        """Convert the map from the indices of the surfaces `source` and `target` to those of their files."""
        rows = source.surface_index
        return SurfaceMap(target.source_index[self.targets[rows]], self.confidence[rows])


def predicted_map(source: Described, target: Described) -> SurfaceMap:
    """Return the unrefined map of `predict_targets`, with the confidences of `compute_cycle_confidence`.

    Raises:
        UsageError: If the predictions `source` and `target` are not from one model.
    """
    forward, backward = predict_targets(source, target), predict_targets(target, source)
    return SurfaceMap(forward, compute_cycle_confidence(source.surface, target.surface, backward[forward]))


def predict_targets(source: Described, target: Described) -> Array:
    """Match each source vertex to the most probable vertex given the labels, else to the nearest descriptor.

    A vertex that shares no label with the target takes the match of the nearest vertex that does. If none
    does, wave kernel signatures are matched instead.

    Returns:
        (n,) vertex indices of the target's cleaned surface.

    Raises:
        UsageError: If the predictions `source` and `target` are not from one model.
    """
    if source.labels is not None and target.labels is not None:
        _check_same_model("labels", source.labels.shape[1], target.labels.shape[1])
        targets = composed_map(source.labels, target.labels)
        if (targets < 0).all():
            source_wks, target_wks = (shape.operators.cleaned(Wks()).values for shape in (source, target))
            return nearest_rows(source_wks, target_wks)
        return np.asarray(targets[find_nearest_marked(source.surface, targets >= 0)])
    if source.descriptors is None or target.descriptors is None:
        raise UsageError("a shape has no `descriptors`; expected them on both shapes, or `labels` on both")
    _check_same_model("descriptor channels", source.descriptors.shape[1], target.descriptors.shape[1])
    return nearest_rows(source.descriptors, target.descriptors)


def compute_cycle_confidence(source: Surface, target: Surface, round_trip: Array) -> Array:
    """Return (n,) the Gaussian similarity of each source vertex to the end of its round trip.

    Args:
        source, target: The cleaned surfaces.
        round_trip: (n,) source vertex indices: the forward map followed by the backward map.
    """
    return compute_gaussian_similarity(source, np.arange(len(round_trip)), round_trip, target)


def compute_gaussian_similarity(surface: Surface, first: Array, second: Array, other: Surface) -> Array:
    """Return (p,) exp(-d^2 / (2 s^2)), where d is the Euclidean distance within each pair of vertices.

    Args:
        surface: The surface that contains the vertices.
        first, second: (p,) vertex indices.
        other: The map's other surface. s is 2% of the characteristic length, or the vertex spacing of
            either surface if that is greater.
    """
    width = max(_MIN_SIMILARITY_WIDTH, compute_vertex_spacing(surface, other)) * surface.unit
    distances = compute_norms(surface.vertices[first] - surface.vertices[second]) / width
    return np.asarray(np.exp(-(distances**2) / 2), np.float32)


def _check_same_model(name: str, source_count: int, target_count: int) -> None:
    if source_count != target_count:
        raise UsageError(f"the shapes have {source_count} and {target_count} {name}, from different models")
