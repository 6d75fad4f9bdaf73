"""Estimation and consistent orientation of point cloud normals."""

import numpy as np
from scipy.sparse import csr_array, triu

from ..core.arrays import Array, compute_dots, compute_norms, normalize_vectors
from ..geometry.graphs import list_neighbour_edges, propagate_signs
from .orientation import compute_outward_signs

PLANE_NEIGHBOURS = 12
_VOTING_NEIGHBOURS = 8
_BLOCK_SIZE = 65536


def estimate_normals(
    points: Array, neighbours: Array, file_normals: Array | None, viewpoint: Array | None
) -> Array:
    """Return (n, 3) outward unit normals: the file's where they are valid, else those of fitted planes.

    Args:
        points: (n, 3) positions.
        neighbours: (n, k) indices of each point's nearest neighbours, nearest first.
        file_normals: (n, 3) normals of any length, or None. Zero and non-finite rows are invalid.
        viewpoint: (3,) the camera position, which all normals then face, or None.
    """
    normals = _fit_plane_normals(points, neighbours[:, :PLANE_NEIGHBOURS])
    if file_normals is not None:
        file_normals = normalize_vectors(np.nan_to_num(file_normals.astype(np.float64), posinf=0, neginf=0))
        normals = np.where(file_normals.any(axis=1, keepdims=True), file_normals, normals)
    if viewpoint is not None:
        return np.where(compute_dots(normals, viewpoint - points)[:, None] < 0, -normals, normals)

    neighbours = neighbours[:, :_VOTING_NEIGHBOURS]
    sources, targets = list_neighbour_edges(neighbours)
    votes = _compute_votes(points, normals, sources, targets)
    if file_normals is not None and file_normals.any(axis=1).all() and (votes > 0).mean() > 0.9:
        votes = np.ones_like(votes)
    signs, patches = _merge_patches(len(points), sources, targets, votes)
    normals = signs[:, None] * normals
    areas = compute_norms(points[neighbours[:, -1]] - points) ** 2
    outward_signs, _ = compute_outward_signs(points, areas[:, None] * normals, patches, None, file_normals)
    return np.asarray(outward_signs[:, None] * normals)


def _fit_plane_normals(points: Array, neighbours: Array) -> Array:
    """Return the least principal axis of each neighbourhood, with Gaussian weights."""
    normals = np.empty_like(points)
    for start in range(0, len(points), _BLOCK_SIZE):
        block = slice(start, start + _BLOCK_SIZE)
        offsets = points[neighbours[block]] - points[block, None]
        offsets = np.concatenate([offsets, np.zeros_like(offsets[:, :1])], axis=1)
        squared_distances = compute_dots(offsets, offsets)
        weights = np.exp(-2 * squared_distances / squared_distances.max(axis=1, keepdims=True))[:, :, None]
        offsets -= (weights * offsets).sum(axis=1, keepdims=True) / weights.sum(axis=1, keepdims=True)
        normals[block] = np.linalg.eigh((weights * offsets).transpose(0, 2, 1) @ offsets)[1][:, :, 0]
    return normals


def _compute_votes(points: Array, normals: Array, sources: Array, targets: Array) -> Array:
    """Score each edge: positive if its two normals are consistently oriented, near zero if ambiguous.

    On a circular arc, one end's normal is the other's reflected in the chord's bisector (Xie et al. 2003).
    A chord that leaves the tangent planes may connect two sheets, so it has a low weight.
    """
    chords = normalize_vectors(points[targets] - points[sources])
    source_sine, target_sine = compute_dots(normals[sources], chords), compute_dots(normals[targets], chords)
    agreement = compute_dots(normals[sources], normals[targets]) - 2 * source_sine * target_sine
    return np.asarray(agreement**5 * ((1 - source_sine**2) * (1 - target_sine**2)) ** 2)


def _merge_patches(point_count: int, sources: Array, targets: Array, votes: Array) -> tuple[Array, Array]:
    """Return each point's sign and patch. Summing the votes between patches outweighs a single wrong edge."""
    signs, patches = np.ones(point_count, np.int8), np.arange(point_count)
    while True:
        is_crossing = patches[sources] != patches[targets]
        sources, targets, votes = sources[is_crossing], targets[is_crossing], votes[is_crossing]
        patch_count, signed_votes = int(patches.max()) + 1, votes * signs[sources] * signs[targets]
        totals = csr_array((signed_votes, (patches[sources], patches[targets])), shape=(patch_count,) * 2)
        totals = totals + totals.T
        totals.eliminate_zeros()
        if not totals.nnz:
            return signs, patches
        edges = triu(totals, format="coo")
        weights, max_weights = np.abs(edges.data), np.zeros(patch_count)
        np.maximum.at(max_weights, edges.row, weights)
        np.maximum.at(max_weights, edges.col, weights)
        is_max = (weights == max_weights[edges.row]) | (weights == max_weights[edges.col])
        flips, merged = propagate_signs(patch_count, edges.row[is_max], edges.col[is_max], edges.data[is_max])
        signs, patches = signs * flips[patches], merged[patches]
