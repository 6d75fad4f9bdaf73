"""The quality of a vertex map, estimated without ground truth.

A correct map moves each small patch by a rotation and a scaling; scattered errors, folds and mirrored regions
do not. Cycle consistency says which regions have a counterpart, but adds nothing to the estimate of quality,
because a functional map is consistent even where it is wrong.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from ..ops.core.arrays import Array, compute_dots, sum_by
from ..ops.core.surface import Surface
from ..ops.geometry.graphs import build_edge_graph, find_outermost_vertex
from ..ops.geometry.sampling import sample_farthest_points
from ..ops.geometry.triangles import compute_triangle_areas, sum_at_corners
from .prediction import compute_cycle_confidence

# A map of at least this quality is more probably correct than not.
MIN_GOOD_QUALITY = 0.5
_PATCH_COUNT, _MIN_PATCH_VERTICES = 48, 4
# A patch's rigidity falls by a factor of e when its correlation falls this far below 1.
_CORRELATION_TOLERANCE = 0.15
# The logistic model that `benchmarks.accuracy.quality --calibrate` fits.
_RIGIDITY_WEIGHT, _BIAS = 16.6, -7.9
# Below this ratio of areas, the larger shape has regions that cannot have a match.
_MAX_PARTIAL_AREA_RATIO = 0.85


@dataclass(frozen=True)
class DirectedFit:
    """How well the map from one surface, of n vertices, fits.

    Attributes:
        weights: (n,) vertex areas that sum to 1.
        consistency: (n,) the cycle confidence, from 0 to 1.
        rigidity: (n,) that of each vertex's patch, from 0 to 1.
        stretch: The median ratio of a matched patch's size in the image to its own size, each in
            characteristic lengths.
    """

    weights: Array
    consistency: Array
    rigidity: Array
    stretch: float

    @property
    def matched_areas(self) -> Array:
        """(n,) `weights`, discounted where the map is inconsistent or not rigid."""
        return np.asarray(self.weights * self.consistency * self.rigidity)


@dataclass(frozen=True)
class MapFit:
    """The fit of a pair of opposite maps.

    Attributes:
        directions: The fits from the source and from the target.
        rigidity: The mean over both shapes, or over the smaller if it is a part of the other.
    """

    directions: tuple[DirectedFit, DirectedFit]
    rigidity: float

    @property
    def quality(self) -> float:
        """The estimated probability that the map is correct."""
        return float(expit(_RIGIDITY_WEIGHT * self.rigidity + _BIAS))

    @property
    def is_good(self) -> bool:
        return self.quality >= MIN_GOOD_QUALITY

    @property
    def overlap(self) -> float:
        """The geometric mean of the matched fractions of both shapes.

        Unlike `quality`, it falls when a component that has a counterpart is excluded.
        """
        return float(np.sqrt(np.prod([direction.matched_areas.sum() for direction in self.directions])))

    @property
    def stretch(self) -> float:
        """The factor that would bring the source to the scale of the target."""
        return float(np.sqrt(self.directions[0].stretch / self.directions[1].stretch))


def measure_fit(
    source: Surface, target: Surface, forward: Array, backward: Array, *, allow_reflection: bool = False
) -> MapFit:
    """Measure the fit of two opposite maps between cleaned surfaces.

    Args:
        source, target: The surfaces, of n and m vertices.
        forward: (n,) vertex indices of `target`.
        backward: (m,) vertex indices of `source`.
        allow_reflection: Whether a map that reverses the orientation everywhere is correct too.
    """
    areas = np.array([surface.area / surface.unit**2 for surface in (source, target)])
    counted = np.flatnonzero(areas * _MAX_PARTIAL_AREA_RATIO <= areas.min())
    fits = []
    for handedness in (1, -1) if allow_reflection else (1,):
        directions = (
            _measure_direction(source, target, forward, backward, handedness),
            _measure_direction(target, source, backward, forward, handedness),
        )
        rigidity = np.mean([directions[index].weights @ directions[index].rigidity for index in counted])
        fits.append(MapFit(directions, float(rigidity)))
    return max(fits, key=lambda fit: fit.rigidity)


def compute_vertex_areas(surface: Surface) -> Array:
    """Return (n,) vertex areas that sum to the area of `surface`."""
    areas = compute_triangle_areas(surface.vertices, surface.triangles) / (3 * surface.cover)
    return sum_at_corners(surface.triangles, areas, len(surface.vertices))


def _measure_direction(
    source: Surface, target: Surface, forward: Array, backward: Array, handedness: int
) -> DirectedFit:
    """Solve each patch's orthogonal Procrustes problem on standardized positions and on normals."""
    weights = compute_vertex_areas(source) / source.area
    patches = _partition_surface(source)
    patch_count = int(patches.max()) + 1
    patch_areas = np.bincount(patches, weights) + 1e-30

    def average_patches(values: Array) -> Array:
        return np.asarray(sum_by(patches, weights[:, None] * values, patch_count) / patch_areas[:, None])

    def standardize_points(points: Array) -> tuple[Array, Array]:
        offsets = points - average_patches(points)[patches]
        radii = np.sqrt(average_patches(compute_dots(offsets, offsets)[:, None])[:, 0]) + 1e-9
        return offsets / radii[patches, None], radii

    points, radii = standardize_points(source.vertices / source.unit)
    images, image_radii = standardize_points(target.vertices[forward] / target.unit)
    normals, image_normals = source.normals, target.normals[forward]
    rows = [average_patches(points[:, [i]] * images + normals[:, [i]] * image_normals) for i in range(3)]
    covariances = np.stack(rows, axis=1) / 2
    singular_values = np.linalg.svd(covariances, compute_uv=False)
    singular_values[:, 2] *= handedness * np.sign(np.linalg.det(covariances))
    rigidity = np.exp((singular_values.sum(axis=1) - 1) / _CORRELATION_TOLERANCE).clip(max=1)
    # A few points fit any map.
    rigidity[np.bincount(patches) < _MIN_PATCH_VERTICES] = 0

    consistency = compute_cycle_confidence(source, target, backward[forward])
    matched_areas = rigidity * np.bincount(patches, weights * consistency) + 1e-30
    stretch = np.quantile(image_radii / radii, 0.5, weights=matched_areas, method="inverted_cdf")
    return DirectedFit(weights, consistency, rigidity[patches], float(stretch))


def _partition_surface(surface: Surface) -> Array:
    """Return (n,) patch indices: the geodesic Voronoi cells of farthest-point samples."""
    count = min(_PATCH_COUNT, max(len(surface.vertices) // (4 * _MIN_PATCH_VERTICES), 1))
    graph = build_edge_graph(surface.vertices, surface.triangles)
    cells = sample_farthest_points(graph, count, find_outermost_vertex(surface.vertices))[1]
    # The components that no sample reaches form one more patch.
    return np.where(cells < 0, cells.max() + 1, cells).astype(np.int64)
