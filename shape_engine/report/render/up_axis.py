"""Inferring which axis of a file points up."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from ...ops.core.arrays import Array, normalize_vectors
from ...ops.core.shape import Shape
from ...ops.geometry.triangles import compute_triangle_areas

_AXES = ("y", "z", "-y", "-z", "x", "-x")
_GRID_SIZE, _SAMPLE_COUNT = 80, 60_000
# The heights at which a shape is cut, as fractions of its own.
_CUT_FRACTIONS = np.linspace(0.1, 0.5, 9)
# A person's limbs and head can form three such components, but hardly four.
_LEG_COUNT = 4
# The minimum length of a leg: in voxels, relative to the height of the cut, and relative to its width.
_MIN_LEG_VOXELS, _MIN_HEIGHT_RATIO, _MIN_WIDTH_RATIO = 4, 0.4, 0.5


def find_leg_axis(shape: Shape) -> str | None:
    """Return the up axis, such as "-y", of a shape that stands on four legs, or else None."""
    voxels = _voxelize_surface(shape)
    cut_counts = {axis: _count_cuts_through_legs(voxels, axis) for axis in _AXES}
    best = max(cut_counts, key=cut_counts.__getitem__)
    return best if cut_counts[best] else None


def find_longer_axis(shapes: Sequence[Shape]) -> str:
    """Return "y" or "z", along whichever the shapes are longer, as people are along the up axis."""
    _, y_extent, z_extent = np.sum([normalize_vectors(shape.vertices.std(axis=0)) for shape in shapes], 0)
    return "z" if z_extent > y_extent else "y"


def _voxelize_surface(shape: Shape) -> Array:
    """Return the occupied voxels of the bounding box, which has _GRID_SIZE along its longest side."""
    points = shape.vertices
    if (areas := compute_triangle_areas(points, shape.faces)).sum() > 0:
        rng = np.random.default_rng(0)
        corners = points[shape.faces[rng.choice(len(areas), _SAMPLE_COUNT, p=areas / areas.sum())]]
        points = np.einsum("nc,ncd->nd", rng.dirichlet(np.ones(3), _SAMPLE_COUNT), corners)
    offsets = points - points.min(axis=0)
    indices = (offsets / (offsets.max() or 1.0) * (_GRID_SIZE - 1)).round().astype(int)
    voxels = np.zeros(indices.max(axis=0) + 1, bool)
    voxels[tuple(indices.T)] = True
    return voxels


def _count_cuts_through_legs(voxels: Array, axis: str) -> int:
    """Count the cuts across the up `axis` below which there are _LEG_COUNT separate, elongated components."""
    layers = np.moveaxis(voxels, "xyz".index(axis[-1]), 0)[:: -1 if axis[0] == "-" else 1]
    cut_count = 0
    for height in (len(layers) * _CUT_FRACTIONS).astype(int) + 1:
        leg_count = 0
        for box in ndimage.find_objects(ndimage.label(layers[:height], np.ones((3, 3, 3)))[0]):
            length, *widths = (side.stop - side.start for side in box)
            min_length = max(_MIN_LEG_VOXELS, _MIN_HEIGHT_RATIO * height, _MIN_WIDTH_RATIO * max(widths))
            leg_count += bool(box[0].stop == height and length >= min_length)
        cut_count += leg_count >= _LEG_COUNT
    return cut_count
