"""A gridded scan as an image: the inputs of a Euclidean CNN (Boscaini 2017, section 8.5)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ....errors import ShapeError, UsageError
from ...core.arrays import Array, Sparse, compute_norms, normalize_vectors
from ...core.normalization import Placement
from ...core.parameters import parameter
from ...core.result import Field, Result, float64, result_class, vertex_operator
from ...core.shape import Shape
from ...core.spec import CleanedSurface, Spec
from ...core.surface import Surface


@result_class
class PixelGrid(Result):
    """The image coordinates of a gridded scan.

    Attributes:
        pixels: (n, 2), the row and column of each vertex of the file.
        viewpoint: (3,), the camera position in the file's coordinates, or None if it is unknown.
    """

    pixels: Array
    viewpoint: Array | None = float64()


@dataclass(frozen=True)
class FilePixels(Spec[PixelGrid]):
    """A gridded scan's pixel coordinates and viewpoint, unmodified."""

    kind = "file-pixels"
    result = PixelGrid

    def needs(self) -> tuple[Spec[Any], ...]:
        return ()

    def compute(self, shape: Shape, placement: Placement) -> PixelGrid:
        if shape.pixels is None:
            raise ShapeError("the shape has no pixels; expected a range map or a gridded scan")
        return PixelGrid(shape.pixels, shape.viewpoint)

    def estimated_bytes(self, vertex_count: int, face_count: int) -> int:
        return 8 * vertex_count


@dataclass(frozen=True)
class _GridBasedSpec[R: Result](Spec[R]):
    def needs(self) -> tuple[Spec[Any], ...]:
        return CleanedSurface(), FilePixels()


@dataclass(frozen=True)
class Depth(_GridBasedSpec[Field]):
    """A scan's distance from its camera, minus the median distance, in units.

    Without a viewpoint, the depth is measured along the negated mean normal.
    """

    kind = "depth"

    def compute(self, surface: Surface, grid: PixelGrid) -> Field:
        if grid.viewpoint is None:
            depth = -surface.vertices @ normalize_vectors(surface.normals.mean(axis=0, dtype=np.float64))
        else:
            depth = compute_norms(surface.vertices - surface.scale * grid.viewpoint)
        return Field((depth - np.median(depth))[:, None] / surface.unit)

    def estimated_bytes(self, vertex_count: int, face_count: int) -> int:
        return 4 * vertex_count


@result_class
class PixelWindows(Result):
    """A selection matrix for the window around each vertex.

    Attributes:
        operator: (n size^2, n). A vertex's rows select the pixels of its window in row-major order. The row
            of a pixel that has no vertex is zero.
    """

    operator: Sparse = vertex_operator()


@dataclass(frozen=True)
class PixelPatches(_GridBasedSpec[PixelWindows]):
    """The square window of pixels around each vertex of a scan."""

    kind = "pixel-patches"
    result = PixelWindows

    size: int = parameter(5, "the window's side length in pixels; odd", at_least=1, at_most=31)

    def check(self) -> None:
        if self.size % 2 == 0:
            raise UsageError(f"size={self.size} is even; expected an odd number")

    def compute(self, surface: Surface, grid: PixelGrid) -> PixelWindows:
        pixels = grid.pixels[surface.source_index]
        rows, columns = (pixels - pixels.min(axis=0)).T
        image = np.full((rows.max() + self.size, columns.max() + self.size), -1, np.int32)
        image[rows + self.size // 2, columns + self.size // 2] = np.arange(len(pixels))
        windows = np.lib.stride_tricks.sliding_window_view(image, (self.size, self.size))[rows, columns]
        is_valid = windows >= 0
        entries = np.ones(is_valid.sum(), np.float32), windows[is_valid], np.append(0, np.cumsum(is_valid))
        return PixelWindows(csr_array(entries, shape=(windows.size, len(pixels))))

    def estimated_bytes(self, vertex_count: int, face_count: int) -> int:
        return 12 * self.size**2 * vertex_count
