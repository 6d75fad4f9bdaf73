"""The size and the openness of a shape, which decide where its characteristic length comes from."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from ...errors import ShapeError
from ..core.normalization import Placement
from ..core.shape import Shape
from ..core.spec import CleanedSurface

# The holes of a CT mesh of a skull add up to 0.04% of its area, and a cut through a body's waist to 6%.
_MAX_CLOSED_HOLE_FRACTION = 0.01
_MAX_PARTIAL_AREA_RATIO = 0.75
# An open shape that is smaller still is another object, not a part.
_MIN_PARTIAL_SIZE_RATIO = 0.1


class Extent(NamedTuple):
    """What a shape's geometry says about its scale.

    Attributes:
        size: The square root of the area, in the file's coordinates.
        is_open: Whether it is a scan, or its holes span over 1% of its area.
        is_scan: As in `Shape`.
    """

    size: float
    is_open: bool
    is_scan: bool

    def is_part_of(self, complete_size: float) -> bool:
        """Return whether this is a partial shape of an object whose `size` is `complete_size`."""
        ratio = self.size / complete_size
        is_incomplete = self.is_scan or (self.is_open and ratio**2 < _MAX_PARTIAL_AREA_RATIO)
        return is_incomplete and ratio > _MIN_PARTIAL_SIZE_RATIO


def measure_extent(shape: Shape, max_vertices: int | None = None) -> Extent | None:
    """Clean `shape` and measure it. Returns None if cleaning fails, which the caller's own cleaning reports.

    Args:
        shape: A mesh, point cloud or scan.
        max_vertices: As in `Placement`. It applies only to clouds, because decimation can open a mesh.
    """
    # Imported here so that planning an ingest that measures nothing does not import SciPy.
    from ..geometry.boundary import estimate_hole_areas

    is_cloud = not len(shape.faces) and shape.pixels is None
    try:
        surface = CleanedSurface().compute(shape, Placement(max_vertices=max_vertices if is_cloud else None))
    except ShapeError:
        return None
    is_open = shape.is_scan or bool(estimate_hole_areas(surface).sum() > _MAX_CLOSED_HOLE_FRACTION)
    return Extent(1 / surface.scale, is_open, shape.is_scan)


@dataclass(frozen=True)
class SharedLength:
    """The characteristic length of a dataset's partial shapes.

    Attributes:
        length: The length after scaling. If None, it is 1, and complete shapes take it too.
    """

    length: float | None

    def resolve_placement(self, shape: Shape, requested: Placement) -> Placement:
        """Return `requested`, which has units or a factor, with the characteristic length of `shape`."""
        factor = requested.get_factor()
        shared = Placement(factor, self.length, requested.max_vertices)
        if self.length is None or (extent := measure_extent(shape, requested.max_vertices)) is None:
            return shared
        if extent.is_part_of(self.length / factor):
            return shared
        return (
            requested if isinstance(requested.scale, str) else replace(requested, unit=factor * extent.size)
        )
