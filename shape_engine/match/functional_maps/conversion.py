"""Functional maps (Ovsjanikov et al. 2012), and their conversion to and from vertex maps.

A vertex map `targets` (n,) gives a target vertex for each source vertex. Its functional map C (p, q) pulls
functions back: Phi C = Psi[targets], for the first p of the source's eigenvectors Phi (n, k) and the first q
of the target's Psi (m, k). That is equation (8.2) of Boscaini 2017. Both shapes must have the same scale.
"""

import numpy as np

from ...errors import UsageError
from ...ops.core.arrays import Array
from ..neighbours.cell_index import build_cells
from ..neighbours.search import nearest_rows

# ZoomOut reuses its search cells until the embedding's dimension has grown by this factor.
_CELL_REBUILD_FACTOR = 1.5
_RIDGE = 1e-6


def functional_map(targets: Array, source: Array, target: Array, weights: Array) -> Array:
    """Return the C (p, q) that minimizes sum_x weights[x] |source[x] C - target[targets[x]]|^2.

    Args:
        targets: (n,) the vertex map.
        source: (n, p) the source's eigenvectors.
        target: (m, q) the target's eigenvectors.
        weights: (n,) the source's mass, optionally times the confidence of each match.
    """
    weighted = source * weights.astype(source.dtype)[:, None]
    gram = (weighted.T @ source).astype(np.float64)
    gram += _RIDGE * np.trace(gram) / len(gram) * np.eye(len(gram))
    return np.linalg.solve(gram, weighted.T @ target.take(targets, axis=0))


def vertex_map(matrix: Array, source: Array, target: Array) -> Array:
    """Return (n,), for each source vertex x, the y that minimizes |source[x] C - target[y]|.

    Args:
        matrix: (p, q) the functional map C.
        source, target: (n, k) and (m, k) eigenvectors, of which the first p and q are used.

    Raises:
        UsageError: If there are too few eigenvectors for `matrix`.
    """
    source, target = _truncate_bases(matrix, source, target)
    return nearest_rows(source @ matrix.astype(source.dtype), target)


def spectral_icp(matrix: Array, source: Array, target: Array, mass: Array, iterations: int = 10) -> Array:
    """Alternate between the nearest orthogonal C and its vertex map, and return the last C (p, q).

    Args:
        matrix: (p, q) the initial functional map.
        source, target: (n, k) and (m, k) eigenvectors, of which the first p and q are used.
        mass: (n,) the source's mass.
        iterations: The number of vertex maps to compute.

    Raises:
        UsageError: If there are too few eigenvectors for `matrix`.
    """
    source, target = _truncate_bases(matrix, source, target)
    source, target = np.ascontiguousarray(source, np.float32), np.ascontiguousarray(target, np.float32)
    weighted, cells = (source * mass.astype(np.float32)[:, None]).T, build_cells(target)
    for _ in range(iterations):
        targets = nearest_rows(source, target @ _orthogonalize(matrix).T.astype(np.float32), cells)
        matrix = weighted @ target.take(targets, axis=0)
    return _orthogonalize(matrix)


def zoomout(
    matrix: Array, source: Array, target: Array, mass: Array, size: int = 120, step: int = 1
) -> tuple[Array, Array]:
    """Upsample a functional map by converting it to a vertex map and back (Melzi et al. 2019).

    Args:
        matrix: (p, q) the initial functional map.
        source: (n, k) the source's eigenvectors, orthonormal with respect to `mass`.
        target: (m, k) the target's eigenvectors.
        mass: (n,) the source's mass.
        size: The final number of columns. Rows grow in proportion, which suits a source that is part of
            the target.
        step: The number of columns to add in each iteration.

    Returns:
        The final C, and its vertex map (n,).

    Raises:
        UsageError: If `step` is not positive, or `size` is below q or needs more eigenvectors.
    """
    rows, columns = (basis.shape[1] for basis in _truncate_bases(matrix, source, target))
    slope = rows / columns
    if step < 1 or not columns <= size <= target.shape[1] or round(slope * size) > source.shape[1]:
        raise UsageError(
            f"`size` is {size} and `step` is {step}; expected a positive step and a size of at least "
            f"{columns} that fits {source.shape[1]} and {target.shape[1]} eigenvectors"
        )
    source, target = source.astype(np.float32), target.astype(np.float32)
    weighted, cells, cells_dimension = source * mass.astype(np.float32)[:, None], None, 0
    while True:
        embedding = target[:, :columns] @ matrix.T.astype(np.float32)
        if columns > _CELL_REBUILD_FACTOR * cells_dimension:
            cells, cells_dimension = build_cells(embedding), columns
        targets = nearest_rows(source[:, :rows], embedding, cells)
        if columns == size:
            return matrix.astype(np.float64), targets
        columns = min(columns + step, size)
        rows = round(slope * columns)
        matrix = weighted[:, :rows].T @ target[targets, :columns]


def _orthogonalize(matrix: Array) -> Array:
    left, _, right = np.linalg.svd(matrix.astype(np.float64), full_matrices=False)
    return np.asarray(left @ right)


def _truncate_bases(matrix: Array, source: Array, target: Array) -> tuple[Array, Array]:
    (rows, columns), limits = matrix.shape, (source.shape[1], target.shape[1])
    if rows > limits[0] or columns > limits[1]:
        raise UsageError(f"`matrix` is {matrix.shape}; expected at most {limits}, the eigenvector counts")
    return source[:, :rows], target[:, :columns]
