"""Coordinates, normals and colours, as input features of a model."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ....errors import ShapeError
from ...core.arrays import Array
from ...core.normalization import Placement
from ...core.result import Field, Result, result_class
from ...core.shape import Shape
from ...core.spec import CleanedSurface, Spec
from ...core.surface import Surface
from ...geometry.elements import compute_vertex_areas


@dataclass(frozen=True)
class _Vec3Spec(Spec[Field]):
    def estimated_bytes(self, vertex_count: int, face_count: int) -> int:
        return 12 * vertex_count


@dataclass(frozen=True)
class Coordinates(_Vec3Spec):
    """Vertex positions in units, relative to the area-weighted centroid, along the file's axes."""

    kind = "coordinates"

    def compute(self, surface: Surface) -> Field:
        centroid = np.average(surface.vertices, axis=0, weights=compute_vertex_areas(surface))
        return Field((surface.vertices - centroid) / surface.unit)


@dataclass(frozen=True)
class Normals(_Vec3Spec):
    """Unit normals, which point outward or, on a scan, towards the camera."""

    kind = "normals"

    def compute(self, surface: Surface) -> Field:
        return Field(surface.normals)


@result_class
class VertexColors(Result):
    """The colours of the file's vertices.

    Attributes:
        values: (n, 3) uint8. The rows are always the file's vertices, never the cleaned surface's.
    """

    values: Array


@dataclass(frozen=True)
class FileColours(Spec[VertexColors]):
    """The file's vertex colours, unmodified."""

    kind = "file-colours"
    result = VertexColors

    def needs(self) -> tuple[Spec[Any], ...]:
        return ()

    def compute(self, shape: Shape, placement: Placement) -> VertexColors:
        if shape.colours is None:
            raise ShapeError("the shape has no vertex colours; expected an RGB colour per vertex")
        return VertexColors(shape.colours)

    def estimated_bytes(self, vertex_count: int, face_count: int) -> int:
        return 3 * vertex_count


@dataclass(frozen=True)
class Colours(_Vec3Spec):
    """RGB vertex colours, from 0 to 1."""

    kind = "colours"

    def needs(self) -> tuple[Spec[Any], ...]:
        return CleanedSurface(), FileColours()

    def compute(self, surface: Surface, colours: VertexColors) -> Field:
        return Field(colours.values[surface.source_index] / 255)
