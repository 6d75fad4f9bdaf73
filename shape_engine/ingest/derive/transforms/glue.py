"""Topological noise: tubes between surfaces that nearly touch (Boscaini 2017, figure 7.4)."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.sparse.csgraph import dijkstra

from ....errors import ShapeError
from ....ops.core.arrays import Array, compute_dots, compute_norms
from ....ops.core.parameters import parameter
from ..derivation import Derivation
from ..parent import Child, Parent, remove_unused_vertices
from ..remeshing.adjacency import find_boundary_half_edges, find_boundary_vertices

_RAY_COUNT = 2000
_MAX_CONTACTS = 200
# Two vertices face each other if their normals are within 60 degrees of opposite.
_MAX_NORMAL_COSINE = -0.5
# The geodesic distance between a tube's ends must exceed this multiple of the gap plus the tube's diameter.
_MIN_DETOUR = 2.0


@dataclass(frozen=True)
class Glue(Derivation):
    """Parts that nearly touch, such as fingers or thighs, joined into one surface."""

    kind = "glue"
    requires_faces = True

    joins: int = parameter(4, "maximum number of joins", at_least=1, at_most=100)
    gap: float = parameter(0.05, "maximum gap to bridge", above=0, at_most=10)
    radius: float = parameter(0.02, "maximum radius of a join", at_least=0, at_most=0.5)

    def derive(self, parent: Parent, rng: Generator, index: int) -> Child:
        """Replace up to `joins` pairs of facing patches with tubes.

        Raises:
            ShapeError: if no pair is found.
        """
        is_kept = np.ones(len(parent.triangles), bool)
        blocked = find_boundary_vertices(parent.triangles, len(parent.vertices))
        tubes: list[Array] = []
        for ends, gap in _find_contacts(parent, self.gap, rng):
            if len(tubes) == self.joins:
                break
            if join := _try_join(parent, ends, gap, self.radius * parent.unit, blocked):
                removed, tube = join
                is_kept[removed], blocked[parent.triangles[removed]] = False, True
                tubes.append(tube)
        if not tubes:
            raise ShapeError(f"no surfaces face each other within `gap={self.gap:g}`; allow a wider gap")
        faces = np.concatenate([parent.triangles[is_kept], *tubes])
        used, faces = remove_unused_vertices(faces, len(parent.vertices))
        return parent.make_child(parent.vertex_locations.select(used), faces)


def _find_contacts(parent: Parent, max_gap: float, rng: Generator) -> Iterator[tuple[Array, float]]:
    """Pairs of facing vertices and their gaps, found by casting rays along random vertices' normals."""
    import igl

    # libigl's tolerances are absolute, so normalize the shape to unit size.
    vertices, triangles = (parent.vertices - parent.centre) / parent.unit, parent.triangles.astype(np.int64)
    normals = parent.surface.normals.astype(np.float64)
    sources = rng.choice(len(vertices), _RAY_COUNT, p=parent.masses)
    tree = igl.AABB()
    tree.init(vertices, triangles)
    origins = vertices[sources] + 1e-4 * normals[sources]
    hits, gaps, uv = tree.intersect_ray_first(vertices, triangles, origins, normals[sources])
    is_near = (hits >= 0) & (gaps <= max_gap)
    sources, hits, gaps, uv = sources[is_near], hits[is_near], gaps[is_near], uv[is_near]
    targets = triangles[hits, np.column_stack([1 - uv.sum(axis=1), uv]).argmax(axis=1)]
    is_facing = compute_dots(normals[sources], normals[targets]) < _MAX_NORMAL_COSINE
    for ray in np.flatnonzero(is_facing)[:_MAX_CONTACTS]:
        yield np.array([sources[ray], targets[ray]]), gaps[ray] * parent.unit


def _try_join(
    parent: Parent, ends: Array, gap: float, max_radius: float, blocked: Array
) -> tuple[Array, Array] | None:
    """The mask of the triangles to remove around two vertices, and the widest tube that fits between them."""
    if blocked[ends].any():
        return None
    distances = dijkstra(parent.graph, indices=ends, limit=_MIN_DETOUR * (gap + 2 * max_radius))
    for radius in max_radius, max_radius / 2, max_radius / 4:
        if distances[0, ends[1]] <= _MIN_DETOUR * (gap + 2 * radius):
            continue
        masks = (distances <= radius)[:, parent.triangles].any(axis=2)
        patch_a, patch_b = (parent.triangles[mask] for mask in masks)
        are_adjacent = parent.graph[patch_a.ravel()][:, patch_b.ravel()].nnz
        if are_adjacent or blocked[patch_a].any() or blocked[patch_b].any():
            continue
        loop_a, loop_b = _find_boundary_loop(patch_a), _find_boundary_loop(patch_b)
        if loop_a is not None and loop_b is not None:
            return masks.any(axis=0), _build_tube(parent.vertices, loop_a, loop_b[::-1])
    return None


def _find_boundary_loop(patch: Array) -> Array | None:
    """A patch's boundary vertices in winding order, or None unless they form one simple loop."""
    sources, targets, _ = find_boundary_half_edges(patch)
    successors = dict(zip(sources.tolist(), targets.tolist(), strict=True))
    loop = sources[:1].tolist()
    while loop and successors.get(loop[-1], loop[0]) != loop[0] and len(loop) <= len(sources):
        loop.append(successors[loop[-1]])
    return np.array(loop) if len(loop) == len(sources) == len(successors) > 0 else None


def _build_tube(vertices: Array, loop_a: Array, loop_b: Array) -> Array:
    """The triangles between two loops of the same direction, aligned for the minimum twist."""
    size_a, size_b = len(loop_a), len(loop_b)
    pairings = (np.arange(size_a) * size_b // size_a + np.arange(size_b)[:, None]) % size_b
    shift = compute_norms(vertices[loop_b[pairings]] - vertices[loop_a]).sum(axis=1).argmin()
    loop_b = np.roll(loop_b, -shift)
    # Each triangle advances along one of the loops, in the order of the edges' midpoints.
    midpoints = np.concatenate([(np.arange(size) + 0.5) / size for size in (size_a, size_b)])
    advances_a = np.argsort(midpoints, kind="stable") < size_a
    index_a: Array = np.cumsum(advances_a) - advances_a
    index_b = np.arange(size_a + size_b) - index_a
    advanced = np.where(advances_a, loop_a[(index_a + 1) % size_a], loop_b[(index_b + 1) % size_b])
    return np.column_stack([loop_a[index_a % size_a], advanced, loop_b[index_b % size_b]])
