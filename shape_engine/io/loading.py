"""The one path from a file, a Shape or a record to a normalized surface and its operators."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ..ops.core.normalization import Placement, make_placement
from ..ops.core.operator_cache import Operators
from ..ops.core.shape import Shape
from ..ops.core.spec import CleanedSurface
from ..ops.core.surface import Surface
from ..store.dataset import Record
from ..store.record_operators import RecordOperators
from .intrinsics import Intrinsics
from .reading import read_source
from .sources.discovery import Source, open_source
from .sources.files import prefix_errors

type ShapeLike = Shape | Record | str | Path
type Normalizer = Callable[[Shape, str | float | None, str | None, int | None], Placement]


@dataclass(frozen=True)
class LoadedShape:
    """A shape with its normalization. Operators are computed when they are first requested.

    Attributes:
        name: what messages call it: its path, its name in the dataset, or "the shape".
        record: the stored shape that it was loaded from, if any.
    """

    name: str
    operators: Operators
    record: Record | None = None

    @property
    def shape(self) -> Shape:
        return self.operators.shape

    @property
    def surface(self) -> Surface:
        """The cleaned, scaled surface. A ShapeError from cleaning names the shape."""
        with prefix_errors(self.name):
            return self.operators.cleaned(CleanedSurface())


def get_default_normalization(
    shape: Shape, scale: str | float | None, units: str | None, max_vertices: int | None
) -> Placement:
    """Return what the options request. Without any, a shape gets unit area and a scan stays in metres."""
    if shape.is_scan and scale is None:
        scale = 1.0
    return make_placement(scale, units, max_vertices)


def load_shape(
    shape: ShapeLike | Source,
    normalizer: Normalizer = get_default_normalization,
    *,
    scale: str | float | None = None,
    units: str | None = None,
    max_vertices: int | None = None,
    intrinsics: Intrinsics | None = None,
) -> LoadedShape:
    """Read a shape if it is a file, and decide its normalization. A record keeps its stored one.

    Args:
        normalizer: maps the shape, `scale`, `units` and `max_vertices` to the normalization.
        units: those of the coordinates. A format that defines its own, as depth images do, overrides them.
        intrinsics: the camera of a depth image.

    Raises:
        ShapeError: naming the file, if it cannot be read.
        UsageError: if an option is not valid.
    """
    if isinstance(shape, Record):
        return LoadedShape(shape.name, RecordOperators(shape), shape)
    name = "the shape"
    if isinstance(shape, str | os.PathLike | Source):
        source = shape if isinstance(shape, Source) else open_source(shape)
        name = source.file.display_path
        if source.units and (units or scale):
            units = source.units
        shape = read_source(source, intrinsics=intrinsics)
    operators = Operators(shape)
    operators.placement = normalizer(shape, scale, units, max_vertices)
    return LoadedShape(name, operators)
