"""The cleaning pipeline: repair, subsampling and scaling, in that order."""

from dataclasses import replace

import numpy as np

from ...errors import ShapeError
from ..core.normalization import Placement
from ..core.shape import Shape
from ..core.surface import Surface
from ..geometry.raster import triangulate_scan
from ..geometry.triangles import compute_triangle_areas, compute_vertex_normals
from .mesh import clean_mesh
from .surface_builder import SurfaceBuilder

# Squared lengths and their inverses must fit in float32.
_MIN_SIZE, _MAX_SIZE = 1e-12, 1e12
_MAX_COORDINATE = 1e30


def build_surface(shape: Shape, placement: Placement) -> Surface:
    """Repair `shape`, then subsample and scale it as `placement` specifies.

    Raises:
        ShapeError: If `shape` is not a surface, a coordinate exceeds 1e30, or the square root of the scaled
            area is outside [1e-12, 1e12].
    """
    if (magnitude := np.abs(shape.vertices).max()) > _MAX_COORDINATE:
        raise ShapeError(f"a coordinate is {magnitude:.3g}, over {_MAX_COORDINATE:g}; fix it or scale it")
    builder = SurfaceBuilder(triangulate_scan(shape))
    if is_cloud := not len(builder.triangles):
        from .cloud import clean_cloud

        normals = clean_cloud(builder, placement.max_vertices)
    else:
        clean_mesh(builder, placement.max_vertices)
        normals = compute_vertex_normals(builder.vertices, builder.triangles)

    area = float(compute_triangle_areas(builder.vertices, builder.triangles).sum()) / (3 if is_cloud else 1)
    unscaled = Surface(
        vertices=builder.vertices,
        triangles=builder.triangles,
        normals=normals,
        source_index=builder.source_index,
        surface_index=builder.compute_surface_index(),
        is_cloud=is_cloud,
        scale=1.0,
        area=area,
        unit=area**0.5,
        repairs=dict(builder.repairs),
    )
    scale = _compute_scale_factor(unscaled, placement)
    size = scale * unscaled.unit
    if not _MIN_SIZE < size < _MAX_SIZE:
        raise ShapeError(f"the shape's size is {size:.3g}; scale it into [{_MIN_SIZE:g}, {_MAX_SIZE:g}]")
    unit = placement.unit or (size if isinstance(placement.scale, str) else 1.0)
    return replace(unscaled, vertices=scale * builder.vertices, scale=scale, area=size**2, unit=unit)


def _compute_scale_factor(surface: Surface, placement: Placement) -> float:
    if placement.scale == "area":
        return 1 / surface.unit
    if placement.scale == "diameter":
        from ..geometry.geodesics.solver import Metric

        return 1 / Metric(surface).compute_diameter()[0]
    return placement.get_factor()
