"""Removing a fraction of a surface's area along a level set, for cuts and holes."""

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.random import Generator
from scipy.optimize import brentq

from ....errors import ShapeError
from ....ops.core.arrays import Array
from ....ops.core.parameters import parameter
from ....ops.geometry.graphs import label_components, list_half_edges
from ....ops.geometry.triangles import compute_triangle_areas
from ..derivation import sample_range
from ..parent import Child
from ..remeshing.edge_split import Subdivision

_MAX_ATTEMPTS = 30
_AREA_TOLERANCE = 0.01
# The new boundary snaps to a vertex that is closer than this fraction of an edge, which avoids slivers.
_SNAP_FRACTION = 0.15


def make_removed_parameter() -> tuple[float, ...]:
    """Declare the `removed` field of a derivation."""
    return parameter((0.3, 0.5), "fraction of the area to remove", at_least=0.01, at_most=0.95)


def trim_surface(
    mesh: Subdivision, sample_heights: Callable[[], Array], removed: tuple[float, ...], rng: Generator
) -> Child:
    """Keep the surface above a level of a random function, without the components that this disconnects.

    Args:
        mesh: the surface.
        sample_heights: returns the (n,) values of a new random function. The removed area jumps when a
            component is disconnected, so functions are sampled until one has a suitable level.
        removed: the fraction of the area to remove, or its range.
        rng: the generator of the target fraction.

    Raises:
        ShapeError: if no attempt removes a fraction within the range.
    """
    midpoint = (removed[0] + removed[-1]) / 2
    tolerance = max(removed[-1] - midpoint, _AREA_TOLERANCE)
    components = label_components(len(mesh.points), *list_half_edges(mesh.faces))
    for _ in range(_MAX_ATTEMPTS):
        trimmer = _Trimmer(mesh, components, sample_heights())
        quantile, fraction = trimmer.solve_quantile(sample_range(removed, rng))
        if abs(fraction - midpoint) <= tolerance:
            return trimmer.make_child(quantile)
    raise ShapeError(
        f"{_MAX_ATTEMPTS} attempts could not remove {midpoint - tolerance:.0%} to {midpoint + tolerance:.0%} "
        "of the area and leave the rest connected; allow a wider range for `removed`"
    )


class _Trimmer:
    """Trims at a level specified as a quantile: the fraction of the vertex area that lies below it."""

    def __init__(self, mesh: Subdivision, components: Array, heights: Array) -> None:
        self._mesh, self._parent, self._components, self._heights = mesh, mesh.parent, components, heights
        self._order = np.argsort(heights)
        masses = mesh.masses[self._order]
        self._quantiles = np.cumsum(masses) - masses / 2
        self._sources, self._targets = list_half_edges(mesh.faces)

    def solve_quantile(self, target: float) -> tuple[float, float]:
        """Return the quantile that best removes the area fraction `target`, and the fraction it removes."""
        measure_removed = cache(self._measure_removed_fraction)
        quantile = brentq(lambda quantile: measure_removed(quantile) - target, 0, 1, xtol=2e-3)
        return quantile, measure_removed(quantile)

    def make_child(self, quantile: float) -> Child:
        """Return the surface that remains above `quantile`."""
        parent, heights = self._parent, self._compute_signed_heights(quantile)
        if parent.is_cloud:
            return parent.make_child(parent.vertex_locations.select(heights > 0))
        mesh, faces = self._clip_mesh(heights)
        used, locations, faces = mesh.extract_submesh(faces)
        return Child(parent.make_shape(locations, faces), locations, retained=used[: len(parent.vertices)])

    def _measure_removed_fraction(self, quantile: float) -> float:
        if quantile in (0, 1):
            return quantile
        heights = self._compute_signed_heights(quantile)
        if self._parent.is_cloud:
            return 1 - float(self._mesh.masses[heights > 0].sum())
        mesh, faces = self._clip_mesh(heights)
        return 1 - float(compute_triangle_areas(mesh.points, faces).sum()) / self._parent.area

    def _compute_signed_heights(self, quantile: float) -> Array:
        """Each vertex's height above the level, made negative on the components that become disconnected."""
        heights = self._heights - np.interp(quantile, self._quantiles, self._heights[self._order])
        sources, targets = self._sources, self._targets
        if not self._parent.is_cloud:
            crossing = heights[sources] * heights[targets] < 0
            ends = np.stack([sources[crossing], targets[crossing]])
            heights[ends[np.abs(heights[ends]) < _SNAP_FRACTION * np.abs(heights[ends]).sum(axis=0)]] = 0
        is_above = heights > 0
        is_kept = is_above[sources] & is_above[targets]
        regions = label_components(len(heights), sources[is_kept], targets[is_kept])
        # Keep the largest region of each of the parent's components; the last assignment takes effect.
        by_area = np.argsort(np.bincount(regions, self._mesh.masses * is_above)[regions])
        largest = np.empty(self._components.max() + 1, np.int64)
        largest[self._components[by_area]] = regions[by_area]
        return np.where(regions == largest[self._components], heights, -np.abs(heights))

    def _clip_mesh(self, heights: Array) -> tuple[Subdivision, Array]:
        """The mesh split along the zero level of `heights`, and its faces on the positive side."""
        crossing = heights[self._sources] * heights[self._targets] < 0
        mesh = self._mesh.split_edges(crossing, lambda a, b: heights[a] / (heights[a] - heights[b]))
        is_above = np.append(heights > 0, np.zeros(len(mesh.points) - len(heights), bool))
        return mesh, mesh.faces[is_above[mesh.faces].any(axis=1)]
