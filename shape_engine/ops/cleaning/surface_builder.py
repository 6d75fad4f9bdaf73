"""The mutable state of a surface during cleaning."""

import math
from collections import Counter

import numpy as np

from ..core.arrays import Array, Sparse
from ..core.shape import Shape
from ..geometry.graphs import find_outermost_vertex, label_components
from ..geometry.sampling import sample_farthest_points
from ..geometry.triangles import compute_triangle_areas

# A connected component is small if its area is below this fraction of the largest one's.
SMALL_COMPONENT_FRACTION = 0.01
# Small components are removed only up to this fraction of the total area.
_MAX_REMOVED_FRACTION = 0.25
SUBSAMPLING_REPAIR = "vertices over max-vertices"


class SurfaceBuilder:
    """The remaining vertices and triangles of a shape, with index maps and repair counters.

    A `repair` argument is the key in `repairs` to count under. The keys are stored and enter the surface's
    hash, so they must not be reworded.

    Attributes:
        shape: The input.
        vertices: (n, 3) the remaining vertices, in their original order.
        triangles: (m, 3) indices into `vertices`.
        source_index: (n,) each vertex's index in `shape`.
        repairs: The count of each repair.
    """

    def __init__(self, shape: Shape) -> None:
        self.shape, self.vertices, self.triangles = shape, shape.vertices, shape.faces
        self.source_index = np.arange(len(shape.vertices), dtype=np.int32)
        # For each vertex of `shape`, its index in `vertices`; -1 if it was removed without a representative.
        self._representatives = self.source_index.copy()
        self.repairs: Counter[str] = Counter()

    def record_repair(self, repair: str, count: int | np.integer) -> None:
        """Add `count` to a counter. A count of zero creates no key."""
        if count:
            self.repairs[repair] += int(count)

    def merge_vertices(self, targets: Array, repair: str) -> None:
        """Replace vertex i by `targets[i]`: itself, another kept vertex, or -1 to remove it."""
        is_kept = targets == np.arange(len(targets))
        if is_kept.all():
            return
        self.record_repair(repair, np.count_nonzero(~is_kept))
        # The appended element maps -1 to -1.
        index_map = np.append(np.where(targets < 0, -1, np.cumsum(is_kept)[targets] - 1), -1).astype(np.int32)
        self.vertices, self.source_index = self.vertices[is_kept], self.source_index[is_kept]
        self._representatives, triangles = index_map[self._representatives], index_map[self.triangles]
        self.triangles = triangles[(triangles >= 0).all(axis=1)]

    def filter_vertices(self, is_kept: Array, repair: str) -> None:
        """Remove the vertices outside the (n,) mask `is_kept`, and their triangles."""
        self.merge_vertices(np.where(is_kept, np.arange(len(is_kept)), -1), repair)

    def filter_triangles(self, is_kept: Array, repair: str) -> None:
        """Remove the triangles outside the (m,) mask `is_kept`."""
        self.record_repair(repair, np.count_nonzero(~is_kept))
        self.triangles = self.triangles.compress(is_kept, axis=0)

    def subsample_vertices(self, graph: Sparse, sample_count: int) -> None:
        """Merge each vertex into the nearest of `sample_count` farthest-point samples of `graph`."""
        samples, cells = sample_farthest_points(graph, sample_count, find_outermost_vertex(self.vertices))
        self.merge_vertices(np.append(samples, -1)[cells], SUBSAMPLING_REPAIR)

    def remove_unreferenced_vertices(self, repair: str = "unreferenced vertices") -> None:
        """Remove the vertices that belong to no triangle."""
        self.filter_vertices(np.bincount(self.triangles.ravel(), minlength=len(self.vertices)) > 0, repair)

    def remove_components(self, labels: Array, is_removed: Array) -> None:
        """Remove components, given each vertex's component in `labels` and a mask over the components."""
        self.record_repair("debris components", is_removed.sum())
        self.filter_vertices(~is_removed[labels], "debris vertices")

    def remove_small_components(self) -> None:
        """Remove components of negligible area: each adds a zero eigenvalue, and real scans have hundreds."""
        vertices, triangles = self.vertices, self.triangles
        labels = label_components(len(vertices), triangles[:, :2].ravel(), triangles[:, 1:].ravel())
        if not labels.any():
            return
        areas = np.bincount(labels[triangles[:, 0]], compute_triangle_areas(vertices, triangles))
        min_area = SMALL_COMPONENT_FRACTION * areas.max()
        # Keep small components that together make up much of the shape, as in an assembly.
        while areas[areas < min_area].sum() > _MAX_REMOVED_FRACTION * areas.sum():
            min_area /= 4
        self.remove_components(labels, areas < min_area)

    def compute_surface_index(self) -> Array:
        """Return, for each vertex of `shape`, the index of its representative or the nearest kept vertex."""
        indices = self._representatives.copy()
        if (is_unassigned := indices < 0).any():
            from scipy.spatial import KDTree

            indices[is_unassigned] = KDTree(self.vertices).query(self.shape.vertices[is_unassigned])[1]
        return indices


def find_first_equal_rows(rows: Array) -> Array:
    """Return, for each row of the (n, d) array `rows`, the index of the first row equal to it."""
    # Most shapes have no equal rows. Sorting a 1D projection proves that several times faster than lexsort.
    projection = np.sort(sum(column * math.pi**power for power, column in enumerate(rows.T)))
    if (projection[1:] != projection[:-1]).all():
        return np.arange(len(rows))
    order = np.lexsort(rows.T)
    sorted_rows = rows[order]
    is_group_start = np.append(True, (sorted_rows[1:] != sorted_rows[:-1]).any(axis=1))
    first_indices = np.empty(len(rows), np.int64)
    first_indices[order] = order[is_group_start][np.cumsum(is_group_start) - 1]
    return first_indices
