"""Kernels that assemble sparse finite-element matrices from values on triangle edges."""

import numpy as np

from ..core.arrays import Array
from ..core.jit import kernel


@kernel(error_model="numpy")
def compute_mollified_lengths(vertices: Array, triangles: Array, mollification: float) -> Array:
    """Return the (m, 3) length of the edge opposite each corner, after intrinsic mollification.

    One constant is added to all lengths, so that every triangle inequality holds with a margin of
    `mollification` times the mean length.
    """
    lengths, min_margin = np.empty(triangles.shape), np.inf
    for face in range(len(triangles)):
        for corner in range(3):
            source, target, squared_length = triangles[face, corner - 2], triangles[face, corner - 1], 0.0
            for axis in range(3):
                squared_length += (vertices[target, axis] - vertices[source, axis]) ** 2
            lengths[face, corner] = np.sqrt(squared_length)
        a, b, c = lengths[face, 0], lengths[face, 1], lengths[face, 2]
        min_margin = min(min_margin, a + b + c - 2 * max(a, b, c))
    lengths += max(0.0, mollification * lengths.mean() - min_margin)
    return lengths


@kernel(error_model="numpy")
def flatten_triangles(lengths: Array) -> tuple[Array, Array]:
    """Embed each triangle in the complex plane, with its first edge along the real axis.

    Args:
        lengths: (m, 3) the length of the edge opposite each corner.

    Returns:
        The (m,) areas, and the (m, 3) complex gradients of the three hat functions.
    """
    areas, gradients = np.empty(len(lengths)), np.empty(lengths.shape, np.complex128)
    for face in range(len(lengths)):
        a, b, c = lengths[face, 0], lengths[face, 1], lengths[face, 2]
        area = areas[face] = np.sqrt((a + b + c) * (b + c - a) * (a + c - b) * (a + b - c)) / 4
        # A hat function's gradient is the opposite edge, rotated by 90 degrees and divided by twice the area.
        apex, factor = complex((b**2 + c**2 - a**2) / (2 * c), 2 * area / c), complex(0, 0.5 / area)
        for corner, edge in enumerate((apex - c, -apex, complex(c))):
            gradients[face, corner] = factor * edge
    return areas, gradients


@kernel()
def build_pattern(triangles: Array, vertex_count: int) -> tuple[Array, Array, Array, Array]:
    """Build the CSR sparsity pattern of a mesh's edges and the diagonal, with sorted rows.

    Returns:
        `indptr`, `indices`, `edge_slots` and `diagonal_slots`. The slots are indices into the CSR data:
        (m, 3, 2) for both entries of the edge opposite each corner, and (n,) for the diagonal.
    """
    corners = triangles.ravel()
    starts = np.zeros(vertex_count + 1, np.int64)
    starts[1:] = np.cumsum(np.bincount(corners, minlength=vertex_count))
    vertex_corners, cursors = np.empty(len(corners), np.int32), starts[:-1].copy()
    for corner, vertex in enumerate(corners):
        vertex_corners[cursors[vertex]] = corner
        cursors[vertex] += 1

    # Visiting the columns in order leaves every row sorted. The first pass only counts the entries.
    indptr, indices = np.zeros(len(starts), np.int32), np.empty(2 * len(corners) + vertex_count, np.int32)
    edge_slots, diagonal_slots = np.empty((len(triangles), 3, 2), np.int32), np.empty(vertex_count, np.int32)
    for is_counting in (True, False):
        last_columns, ends = np.full(vertex_count, -1, np.int32), indptr[:-1].copy()
        for column in range(vertex_count):
            diagonal_slots[column] = ends[column]
            last_columns[column] = indices[ends[column]] = column
            ends[column] += 1
            for entry in range(starts[column], starts[column + 1]):
                face, corner = divmod(vertex_corners[entry], 3)
                for side in range(2):
                    row = triangles[face, corner - 1 - side]
                    ends[row] += last_columns[row] != column
                    last_columns[row] = indices[ends[row] - 1] = column
                    edge_slots[face, corner - 2 + side, side] = ends[row] - 1
        if is_counting:
            indptr[1:] = np.cumsum(ends)
    return indptr, indices[: indptr[-1]].copy(), edge_slots, diagonal_slots


@kernel()
def compute_stiffness_values(
    gradients: Array, means: Array, deviators: Array, edge_slots: Array, diagonal_slots: Array, indptr: Array
) -> Array:
    """Return the CSR data of a stiffness matrix, whose rows each sum to zero.

    Args:
        gradients: (m, 3) from `flatten_triangles`.
        means: (m,) each triangle's mean conductivity times its area.
        deviators: (m,) complex, each triangle's conductivity deviator times its area.
        edge_slots: From `build_pattern`, as are `diagonal_slots` and `indptr`.
    """
    values = np.zeros(indptr[-1])
    for face in range(len(gradients)):
        for corner in range(3):
            u, v = gradients[face, corner - 2], gradients[face, corner - 1]
            value = means[face] * (u * v.conjugate()).real + (deviators[face].conjugate() * u * v).real
            values[edge_slots[face, corner, 0]] += value
            values[edge_slots[face, corner, 1]] += value
    for row, slot in enumerate(diagonal_slots):
        total = 0.0
        for entry in range(indptr[row], indptr[row + 1]):
            total += values[entry]
        values[slot] = -total
    return values
