"""Panels that visualize the result of an operator."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from ...errors import UsageError, suggest
from ...ops.core.arrays import Array, compute_norms, normalize_vectors
from ...ops.core.shape import Shape
from ...ops.geometry.triangles import compute_area_vectors
from ...ops.operators.patches.charts import PolarCoordinates
from ...ops.operators.patches.patch_operator import Patches
from ...ops.operators.spectral.anisotropic import Spectra
from ...ops.operators.spectral.anisotropic_int8 import QuantizedSpectra
from ...ops.operators.spectral.eigenbasis import Basis
from ...ops.operators.surface.curvature import PrincipalCurvatures
from .camera import make_view_rotation
from .colours import DEFAULT_COLOUR, ColourScale, compute_polar_colours
from .panel import Panel

_MAX_SEGMENTS = 2500
_DRAWABLE_ROLES = ("values", "weights", "operator")


@dataclass(frozen=True)
class FieldSelection:
    """The part of a result to draw. None selects the default for the result's type.

    Attributes:
        array: The name of a per-vertex array of the result.
        column: A column of that array, or a bin of a patch.
        at: The vertex at the centre of a heat kernel, patch or similarity map.
        time: The diffusion time of a heat kernel, in squared characteristic lengths.
        spectrum: The index of an eigenbasis, for a result that has several.
    """

    array: str | None = None
    column: int | None = None
    at: int | None = None
    time: float = 0.01
    spectrum: int = 0


def make_plain_panel(title: str, shape: Shape, points: Array) -> Panel:
    """Return a panel of `shape` in its vertex colours or grey. `points` (n, 3) are in the camera frame."""
    colours = np.tile(DEFAULT_COLOUR, (len(points), 1)) if shape.colours is None else shape.colours / 255
    return Panel(title, points, shape.faces, colours)


def make_field_panel(
    title: str, shape: Shape, points: Array, result: Any, selection: FieldSelection
) -> Panel:
    """Return a panel that visualizes an operator's result on `shape`.

    Args:
        title: The first line of the title. A description of the field is appended.
        shape: The shape on which the result is defined.
        points: (n, 3) its vertices in the camera frame.
        result: The result, indexed by the vertices of `shape`.
        selection: The part of the result to draw.

    Raises:
        UsageError: If `result` has no per-vertex array, or `selection` names a part that does not exist.
    """
    markers = [] if selection.at is None else [_check_index(selection.at, len(points), "at")]
    panel = Panel(title, points, shape.faces, np.tile(DEFAULT_COLOUR, (len(points), 1)), markers=markers)
    if selection.array is None:
        if isinstance(result, Basis | Spectra | QuantizedSpectra):
            return _draw_spectrum(panel, result, selection)
        if isinstance(result, Patches | PolarCoordinates):
            return _draw_patch(panel, result, selection)
        if isinstance(result, PrincipalCurvatures):
            panel = replace(panel, segments=_make_direction_segments(shape, points, result))
            scale = ColourScale.fit(result.mean, outlier_fraction=0.02)
            return _draw_values(panel, result.mean, "mean, and the directions of the maximum", scale)
    return _draw_array(panel, result, selection)


def _draw_spectrum(
    panel: Panel, result: Basis | Spectra | QuantizedSpectra, selection: FieldSelection
) -> Panel:
    """Draw an eigenfunction, or the heat kernel sum_i exp(-t lambda_i) phi_i(at) phi_i."""
    values, vectors, centre = result.values, result.vectors, selection.at
    if isinstance(result, Spectra | QuantizedSpectra):
        index = _check_index(selection.spectrum, len(values), "spectrum")
        values, vectors = values[index], vectors[index]
    if centre is None:
        index = _check_index(1 if selection.column is None else selection.column, len(values), "column")
        label = f"eigenfunction {index}, eigenvalue {values[index]:.4g}"
        return _draw_values(panel, vectors[:, index], label)
    heat = vectors @ (np.exp(-selection.time * result.unit**2 * values.astype(float)) * vectors[centre])
    label = f"heat kernel at vertex {centre}, time {selection.time:g}"
    return _draw_values(panel, heat, label, ColourScale("YlOrRd", 0.0, float(heat.max())))


def _draw_patch(panel: Panel, result: Patches | PolarCoordinates, selection: FieldSelection) -> Panel:
    centre = _select_centre(panel, selection)
    colours, scale = panel.colours.copy(), None
    if isinstance(result, PolarCoordinates):
        entries = slice(result.indptr[centre], result.indptr[centre + 1])
        support, label = result.indices[entries], "polar coordinates"
        radii, angles = result.rho[entries] / result.radii[centre], result.theta[entries] / (2 * np.pi)
        colours[support] = compute_polar_colours(radii, angles)
    else:
        ring_count, ray_count = len(result.scales), len(result.thetas)
        bins = result.operator[centre * ring_count * ray_count : (centre + 1) * ring_count * ray_count]
        support, label = np.unique(bins.indices), "each vertex's dominant bin"
        rings, rays = np.divmod(bins[:, support].toarray().argmax(axis=0), ray_count)
        colours[support] = compute_polar_colours((rings + 1) / ring_count, rays / ray_count)
        if (column := selection.column) is not None:
            weights = bins[[_check_index(column, ring_count * ray_count, "column")]].toarray()[0]
            scale = ColourScale("YlOrRd", 0.0, float(weights.max()))
            colours[support], label = scale.to_colours(weights[support]), f"the weights of bin {column}"
    title = f"{panel.title}\n{label} around vertex {centre}"
    return _crop_to_support(replace(panel, title=title, colours=colours, scale=scale), centre, support)


def _draw_array(panel: Panel, result: Any, selection: FieldSelection) -> Panel:
    """Draw a row of a sparse operator, a column of a dense array, or the distance to one of its rows."""
    metadata = {item.name: item.metadata for item in fields(result)}
    names = [name for name in metadata if metadata[name].get("role") in _DRAWABLE_ROLES]
    if not (names := [name for name in names if getattr(result, name) is not None]):
        raise UsageError("the operator in `field` has no per-vertex array, so there is nothing to draw")
    name, column = selection.array or names[0], selection.column or 0
    if name not in names:
        raise UsageError(f"`array` is {name!r}; expected a per-vertex array. {suggest(name, names)}")
    values, vertex_count = getattr(result, name), len(panel.points)
    if metadata[name]["role"] == "operator":
        centre, rows_per_vertex = _select_centre(panel, selection), values.shape[0] // vertex_count
        row = values[[centre * rows_per_vertex + _check_index(column, rows_per_vertex, "column")]]
        panel = _draw_values(panel, row.toarray()[0], f"the weights of {name} at vertex {centre}")
        return _crop_to_support(panel, centre, np.append(row.indices, centre))
    table = np.moveaxis(values, metadata[name].get("axis", 0), 0).reshape(vertex_count, -1).astype(float)
    if selection.at is not None and selection.column is None:
        distances = compute_norms(table - table[selection.at])
        return _draw_values(panel, distances, f"distance from the {name} at vertex {selection.at}")
    label = name if table.shape[1] == 1 else f"column {column} of {name}"
    return _draw_values(panel, table[:, _check_index(column, table.shape[1], "column")], label)


def _draw_values(panel: Panel, values: Array, label: str, scale: ColourScale | None = None) -> Panel:
    scale = scale or ColourScale.fit(values)
    return replace(panel, title=f"{panel.title}\n{label}", colours=scale.to_colours(values), scale=scale)


def _make_direction_segments(shape: Shape, points: Array, curvatures: PrincipalCurvatures) -> Array:
    """Return segments (s, 2, 3) along the direction of maximum curvature, slightly above the surface."""
    # The camera transform is affine, so its linear part can be recovered from the vertices.
    linear = np.linalg.lstsq(shape.vertices - shape.vertices.mean(axis=0), points - points.mean(axis=0))[0]
    samples = np.random.default_rng(0).permutation(len(points))[:_MAX_SEGMENTS]
    half_length = 0.7 / np.sqrt(max(len(samples), 400))
    tangents = half_length * normalize_vectors(curvatures.direction[samples] @ linear)
    midpoints = points[samples] + 0.15 * half_length * normalize_vectors(curvatures.normals[samples] @ linear)
    return np.stack([midpoints - tangents, midpoints + tangents], axis=1)


def _crop_to_support(panel: Panel, centre: int, support: Array) -> Panel:
    """Return a close-up of the vertices `support` around the marked `centre`, rotated to face the viewer."""
    offsets = panel.points - panel.points[centre]
    radius = 1.6 * float(compute_norms(offsets[support]).max()) or 1.0
    is_near = compute_norms(offsets) < 2 * radius
    faces = panel.faces[is_near[panel.faces].any(axis=1)]
    normal = compute_area_vectors(offsets, faces[np.isin(faces, support).all(axis=1)]).sum(axis=0)
    if not normal.any():
        normal = np.linalg.eigh(offsets[support].T @ offsets[support])[1][:, 0]
    normal = normalize_vectors(normal)
    points = offsets @ make_view_rotation(np.eye(3)[1 if abs(normal[1]) < 0.9 else 2], normal).T
    # Clip the geometry in front of the patch, which would occlude it.
    is_unclipped = (points[:, 2] < 0.5 * radius) | np.isin(np.arange(len(points)), support)
    faces = faces[is_unclipped[faces].all(axis=1)]
    panel = replace(panel, points=points, faces=faces, markers=[centre], close_up_radius=radius)
    if len(faces):
        return panel
    keep = is_near & is_unclipped
    markers = [int(keep[:centre].sum())]
    return replace(panel, points=points[keep], colours=panel.colours[keep], markers=markers)


def _select_centre(panel: Panel, selection: FieldSelection) -> int:
    """Return `selection.at`, or else the frontmost vertex slightly above the middle of the image."""
    if selection.at is not None:
        return selection.at
    distances = compute_norms(panel.points[:, :2] - [0, 0.4 * panel.points[:, 1].max()])
    candidates = np.argsort(distances)[: max(8, len(distances) // 200)]
    return int(candidates[panel.points[candidates, 2].argmax()])


def _check_index(index: int, count: int, parameter: str) -> int:
    if not 0 <= index < count:
        raise UsageError(f"`{parameter}` is {index}; expected an index from 0 to {count - 1}")
    return index
