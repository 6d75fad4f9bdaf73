"""SHOT's local reference frames and histograms."""

import numpy as np
from scipy.spatial import KDTree

from ...core.arrays import Array
from ...core.jit import kernel
from ...core.surface import Surface
from ..patches.charts import MIN_NEIGHBOURS

# The positions (p, 3), normals (p, 3) and areas (p,) of the points that the histograms count.
type Support = tuple[Array, Array, Array]
# The centres (n, 3), outward normals (n, 3) and radii (n,) of the balls.
type Balls = tuple[Array, Array, Array]

_AZIMUTH_COUNT = 8
_BLOCK_ROWS = 2048
# A radius is at least this multiple of the distance to the last of the MIN_NEIGHBOURS nearest points.
_RADIUS_MARGIN = 1.25


def compute_histograms(surface: Surface, support: Support, radius: float, bin_count: int) -> Array:
    """Compute the SHOT descriptor of each vertex of `surface`.

    Args:
        surface: Its n vertices are the centres of the balls, and its normals orient the frames.
        support: The points to count, weighted by their areas.
        radius: In the surface's coordinates. A ball with too few points is enlarged.
        bin_count: The number of bins per sector.

    Returns:
        (n, 32 bin_count) float32, with rows of norm 1.
    """
    centres, tree = surface.vertices, KDTree(support[0])
    out = np.zeros((len(centres), _AZIMUTH_COUNT, 2, 2, bin_count), np.float32)
    min_radii = _RADIUS_MARGIN * tree.query(centres, [min(MIN_NEIGHBOURS + 1, tree.n)])[0][:, 0]
    radii = np.maximum(radius, min_radii)
    balls = centres, surface.normals, radii
    # In k-d tree order, each block of rows is spatially compact.
    order = KDTree(centres).indices
    regular, enlarged = order[radii[order] == radius], order[radii[order] > radius]
    for rows in np.array_split(regular, 1 + len(regular) // _BLOCK_ROWS):
        pairs = KDTree(centres[rows]).sparse_distance_matrix(tree, radius, output_type="ndarray")
        _fill_histograms(out, rows, *_group_by_row(pairs["i"], pairs["j"], len(rows)), balls, support)
    if len(enlarged):
        members = tree.query_ball_point(centres[enlarged], radii[enlarged])
        indptr = np.cumsum([0, *map(len, members)])
        _fill_histograms(out, enlarged, indptr, np.concatenate(members), balls, support)
    return out.reshape(len(centres), -1)


@kernel()
def _group_by_row(rows: Array, columns: Array, row_count: int) -> tuple[Array, Array]:
    """Convert COO indices to CSR by a stable counting sort."""
    indptr = np.zeros(row_count + 1, np.int64)
    for row in rows:
        indptr[row + 1] += 1
    indptr = np.cumsum(indptr)
    indices, cursors = np.empty(len(rows), np.int64), indptr[:-1].copy()
    for entry, row in enumerate(rows):
        indices[cursors[row]] = columns[entry]
        cursors[row] += 1
    return indptr, indices


@kernel(fastmath=True, error_model="numpy")
def _compute_local_frame(offsets: Array, weights: Array, outward: Array) -> Array:
    """Return rows x, y, z: x is the major principal axis, signed by the weighted mean, and z the minor."""
    xx = xy = xz = yy = yz = zz = mean_x = mean_y = mean_z = 0.0
    for slot, weight in enumerate(weights):
        x, y, z = offsets[slot, 0], offsets[slot, 1], offsets[slot, 2]
        xx, xy, xz = xx + weight * x * x, xy + weight * x * y, xz + weight * x * z
        yy, yz, zz = yy + weight * y * y, yz + weight * y * z, zz + weight * z * z
        mean_x, mean_y, mean_z = mean_x + weight * x, mean_y + weight * y, mean_z + weight * z
    axes = np.linalg.eigh(np.array(((xx, xy, xz), (xy, yy, yz), (xz, yz, zz))))[1].T[::-1].copy()
    if axes[0, 0] * mean_x + axes[0, 1] * mean_y + axes[0, 2] * mean_z < 0:
        axes[0] *= -1
    if axes[2, 0] * outward[0] + axes[2, 1] * outward[1] + axes[2, 2] * outward[2] < 0:
        axes[2] *= -1
    for axis in range(3):
        axes[1, axis] = axes[2, axis - 2] * axes[0, axis - 1] - axes[2, axis - 1] * axes[0, axis - 2]
    return axes


@kernel(fastmath=True, error_model="numpy")
def _fill_histograms(
    out: Array, rows: Array, indptr: Array, indices: Array, balls: Balls, support: Support
) -> None:
    """Fill `out[rows]` from CSR neighbour lists, interpolating linearly along all four histogram axes."""
    (centres, outward, radii), (points, normals, areas) = balls, support
    bin_count, max_size = out.shape[-1], np.diff(indptr).max() if len(rows) else 0
    offsets, distances, weights = np.empty((max_size, 3)), np.empty(max_size), np.empty(max_size)
    histogram = np.empty(out.shape[1:])
    for index, centre in enumerate(rows):
        ball = indices[indptr[index] : indptr[index + 1]]
        for slot, point in enumerate(ball):
            for axis in range(3):
                offsets[slot, axis] = (points[point, axis] - centres[centre, axis]) / radii[centre]
            distances[slot] = np.sqrt(offsets[slot, 0] ** 2 + offsets[slot, 1] ** 2 + offsets[slot, 2] ** 2)
            weights[slot] = areas[point] * (1 - distances[slot])
        axes = _compute_local_frame(offsets, weights[: len(ball)], outward[centre])
        histogram[:] = 0
        for slot, point in enumerate(ball):
            if distances[slot] < 1e-9:
                continue
            x = y = z = cos = 0.0
            for axis in range(3):
                x, y = x + axes[0, axis] * offsets[slot, axis], y + axes[1, axis] * offsets[slot, axis]
                z, cos = z + axes[2, axis] * offsets[slot, axis], cos + axes[2, axis] * normals[point, axis]
            # Fractional indices along the azimuth, elevation, shell and cosine axes.
            angle = np.arctan2(y, x) * _AZIMUTH_COUNT / (2 * np.pi) + _AZIMUTH_COUNT - 0.5
            upper = min(max(np.arctan2(z, np.sqrt(x * x + y * y)) * 2 / np.pi + 0.5, 0.0), 1.0)
            outer = min(max(2 * distances[slot] - 0.5, 0.0), 1.0)
            level = min(max((cos + 1) / 2, 0.0), 1.0) * (bin_count - 1)
            sector, low = int(angle), min(int(level), bin_count - 2)
            for azimuth, azimuth_weight in (sector, sector + 1 - angle), (sector + 1, angle - sector):
                for elevation, elevation_weight in (0, 1 - upper), (1, upper):
                    for shell, shell_weight in (0, 1 - outer), (1, outer):
                        vote = areas[point] * azimuth_weight * elevation_weight * shell_weight
                        histogram[azimuth % _AZIMUTH_COUNT, elevation, shell, low] += vote * (low + 1 - level)
                        histogram[azimuth % _AZIMUTH_COUNT, elevation, shell, low + 1] += vote * (level - low)
        flat, row = histogram.ravel(), out[centre].ravel()
        scale = 1 / np.sqrt(flat @ flat)
        for column in range(len(flat)):
            row[column] = scale * flat[column]
