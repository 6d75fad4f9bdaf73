"""The connected components and the boundary of a cleaned surface."""

from functools import cached_property

import numpy as np

from ..ops.core.arrays import Array, compute_dots
from ..ops.core.surface import Surface
from ..ops.geometry.boundary import compute_boundary_mask
from ..ops.geometry.graphs import label_components, list_half_edges
from .quality import compute_vertex_areas

type Selection = frozenset[int]

# A component with fewer vertices cannot be matched alone.
_MIN_VERTEX_COUNT = 50
# Components below this fraction of the area are not tested individually.
_MIN_AREA_FRACTION = 0.03
_MAX_SINGLE_CANDIDATES = 3
# A component is planar if its standard deviation along one axis is below this fraction of the next.
_MAX_PLANAR_THICKNESS = 0.06
# Two components are walls of one object if their median distance is below this fraction of its size.
_MAX_WALL_DISTANCE = 0.04
_WALL_SAMPLE_COUNT = 500


class Components:
    """The connected components of `surface`.

    Attributes:
        labels: (n,) the component of each vertex.
        areas: The area of each component.
        complete: The selection of all components.
    """

    def __init__(self, surface: Surface) -> None:
        self._surface, self._vertex_areas = surface, compute_vertex_areas(surface)
        self.labels = label_components(len(surface.vertices), *list_half_edges(surface.triangles))
        self.areas = np.bincount(self.labels, self._vertex_areas)
        self.complete = frozenset(range(len(self.areas)))

    @cached_property
    def foreground(self) -> Selection:
        """The components other than planes, such as a floor, and the inner walls of larger components."""
        if len(self.complete) == 1:
            return self.complete
        planes = {index for index in self._list_large(self.complete) if self._is_planar(index)}
        solids = self._list_large(self.complete - planes)
        walls = {
            inner
            for rank, inner in enumerate(solids)
            if any(self._are_walls(outer, inner) for outer in solids[:rank])
        }
        selection = self.complete - planes - walls
        return selection if self.can_match(selection) else self.complete

    def list_singles(self) -> list[Selection]:
        """Return a selection of each of the largest foreground components, if there are several."""
        singles = [frozenset([index]) for index in self._list_large(self.foreground)]
        candidates = [single for single in singles if single != self.foreground and self.can_match(single)]
        return candidates[:_MAX_SINGLE_CANDIDATES]

    def can_match(self, selection: Selection) -> bool:
        """Return whether `selection` has enough vertices to be matched."""
        return bool(self.get_mask(selection).sum() >= _MIN_VERTEX_COUNT)

    def get_area(self, selection: Selection) -> float:
        """Return the total area of `selection`."""
        return float(self.areas[list(selection)].sum())

    def get_mask(self, selection: Selection) -> Array:
        """Return the (n,) mask of the vertices in `selection`."""
        return np.isin(self.labels, list(selection))

    def _list_large(self, selection: Selection) -> list[int]:
        indices = sorted(selection, key=lambda index: -self.areas[index])
        min_area = _MIN_AREA_FRACTION * self.areas[indices].sum()
        return [index for index in indices if self.areas[index] >= min_area]

    def _is_planar(self, index: int) -> bool:
        mask = self.labels == index
        covariance = np.cov(self._surface.vertices[mask].T, aweights=self._vertex_areas[mask], bias=True)
        smallest, middle, _ = np.linalg.eigvalsh(covariance)
        return bool(smallest < _MAX_PLANAR_THICKNESS**2 * middle)

    def _are_walls(self, outer: int, inner: int) -> bool:
        from scipy.spatial import KDTree

        first, second = (self._surface.vertices[self.labels == index] for index in (outer, inner))
        distances = (
            np.median(KDTree(others).query(points[:: max(len(points) // _WALL_SAMPLE_COUNT, 1)])[0])
            for points, others in ((first, second), (second, first))
        )
        return bool(max(distances) < _MAX_WALL_DISTANCE * np.sqrt(self.areas[outer]))


def estimate_boundary_length(surface: Surface) -> float:
    """Return the approximate length of the boundary, divided by the square root of the area."""
    return float(np.sqrt(compute_vertex_areas(surface)[compute_boundary_mask(surface)] / surface.area).sum())


def is_concave(surface: Surface) -> bool:
    """Return whether the normals of `surface` point toward its centroid on average."""
    areas = compute_vertex_areas(surface)
    offsets = surface.vertices - areas @ surface.vertices / surface.area
    return bool(areas @ compute_dots(offsets, surface.normals) < 0)
