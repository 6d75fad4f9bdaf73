"""Edge splitting that tracks the location of each new vertex on the parent."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.random import Generator
from scipy.sparse import csr_array, eye_array, vstack

from ....ops.core.arrays import Array, Sparse, compute_norms
from ....ops.geometry.graphs import list_half_edges
from ..parent import BarycentricPoints, Parent, compute_vertex_masses, remove_unused_vertices


@dataclass(frozen=True, eq=False)
class Subdivision:
    """A refinement of a parent's mesh. Its first vertices are the parent's.

    Attributes:
        faces: (m, 3) triangles.
        interpolation: (n, parent's n) each vertex as a weighted sum of the parent's vertices.
        parent_triangles: (m,) the index of the parent's triangle that contains each face.
    """

    parent: Parent
    faces: Array
    interpolation: Sparse
    parent_triangles: Array

    @classmethod
    def from_parent(cls, parent: Parent) -> Self:
        """Create the subdivision in which no edge is split."""
        identity = eye_array(len(parent.vertices), format="csr")
        return cls(parent, parent.triangles, identity, np.arange(len(parent.triangles)))

    @cached_property
    def points(self) -> Array:
        """(n, 3) the vertex positions."""
        return np.asarray(self.interpolation @ self.parent.vertices)

    @cached_property
    def masses(self) -> Array:
        """(n,) the vertex areas, normalized to sum to 1."""
        return compute_vertex_masses(self.points, self.faces)

    def extract_submesh(self, faces: Array) -> tuple[Array, BarycentricPoints, Array]:
        """Extract the mesh of `faces`, (k, 3) triangles on any subset of these vertices.

        Returns:
            The (n,) mask of the used vertices, their locations on the parent, and the reindexed faces.
        """
        used, faces = remove_unused_vertices(faces, len(self.points))
        triangles = np.empty(len(self.points), np.int64)
        triangles[self.faces] = self.parent_triangles[:, None]
        corners = self.parent.triangles[triangles[used]]
        weights = self.interpolation[np.repeat(np.flatnonzero(used), 3), corners.ravel()].reshape(-1, 3)
        return used, BarycentricPoints(triangles[used], weights), faces

    def split_edges(self, mask: Array, get_fractions: Callable[[Array, Array], Array]) -> "Subdivision":
        """Insert one vertex on each selected edge.

        Args:
            mask: (3 m,) the half-edges to split. It must select all the half-edges of an edge.
            get_fractions: maps the edges' (k,) source and target vertices to the (k,) split positions,
                from 0 at the source to 1 at the target.
        """
        count = len(self.points)
        ends = np.sort([vertices[mask].astype(np.int64) for vertices in list_half_edges(self.faces)], axis=0)
        keys, edges = np.unique(ends[0] * count + ends[1], return_inverse=True)
        sources, targets = np.divmod(keys, count)
        fractions = get_fractions(sources, targets)
        indices = np.tile(np.arange(len(keys)), 2), np.append(sources, targets)
        new_rows = csr_array((np.append(1 - fractions, fractions), indices), (len(keys), count))
        edge_vertices = np.full(self.faces.size, -1, np.int32)
        edge_vertices[mask] = count + edges
        points = np.concatenate([self.points, new_rows @ self.points])
        faces, source_faces = _split_faces(points, self.faces, edge_vertices.reshape(-1, 3))
        interpolation = vstack([self.interpolation, new_rows @ self.interpolation], format="csr")
        return Subdivision(self.parent, faces, interpolation, self.parent_triangles[source_faces])

    def refine_edges(self, max_length: float, rng: Generator) -> "Subdivision":
        """Split edges near their midpoints until none is longer than `max_length`."""
        mesh = self
        while True:
            sources, targets = list_half_edges(mesh.faces)
            lengths = compute_norms(mesh.points.take(sources, axis=0) - mesh.points.take(targets, axis=0))
            if lengths.max() <= max_length:
                return mesh
            # Splitting the longest edges first keeps a needle triangle from becoming thousands of needles.
            mask = lengths > max(max_length, lengths.max() / 2)
            mesh = mesh.split_edges(mask, lambda vertices, _: rng.uniform(0.4, 0.6, len(vertices)))


def _split_faces(points: Array, faces: Array, edge_vertices: Array) -> tuple[Array, Array]:
    """The new faces and their source faces. `edge_vertices[f, i]` is the vertex on edge i of f, or -1.

    A face is bisected at its longest split edge, and its halves recursively.
    """
    source_faces = np.arange(len(faces))
    finished_faces, finished_sources = [], []
    while len(faces):
        is_split = (edge_vertices >= 0).any(axis=1)
        finished_faces.append(faces[~is_split])
        finished_sources.append(source_faces[~is_split])
        faces, edge_vertices = faces[is_split], edge_vertices[is_split]
        lengths = compute_norms(points[faces] - points[faces[:, [1, 2, 0]]])
        rotation = (np.where(edge_vertices < 0, -1, lengths).argmax(axis=1)[:, None] + np.arange(3)) % 3
        a, b, c = np.take_along_axis(faces, rotation, axis=1).T
        ab, bc, ca = np.take_along_axis(edge_vertices, rotation, axis=1).T
        none = np.full_like(ab, -1)
        faces = np.concatenate([np.column_stack([a, ab, c]), np.column_stack([ab, b, c])])
        edge_vertices = np.concatenate([np.column_stack([none, none, ca]), np.column_stack([none, bc, none])])
        source_faces = np.tile(source_faces[is_split], 2)
    return np.concatenate(finished_faces), np.concatenate(finished_sources)
