"""The camera frame: x points right, y up, and z towards the viewer."""

from collections.abc import Sequence

import numpy as np

from ...errors import UsageError
from ...ops.core.arrays import Array, compute_norms, normalize_vectors
from ...ops.core.shape import Shape
from .alignment import fit_rotation
from .up_axis import find_leg_axis, find_longer_axis

type VertexPairs = tuple[Array, Array]

_IDENTITY = np.eye(3)
# For each up axis, the front direction by the convention of modelling software.
_FRONT_DIRECTIONS = {"x": (0, 0, 1), "y": (0, 0, 1), "z": (0, -1, 0)}
# Shapes whose radii differ by this factor or more are assumed to have different units.
_MAX_RADIUS_RATIO = 2.0
# A shape on legs that is this many times longer than wide is viewed from the side.
_MIN_SIDE_VIEW_RATIO = 1.3


def to_camera_frame(
    shapes: Sequence[Shape], up: str | None = None, matches: Sequence[VertexPairs] = ()
) -> list[Array]:
    """Return the vertices (n, 3) of each shape, rotated, centred and scaled into the unit ball.

    Args:
        shapes: Shapes that are displayed together. Those of similar size share one scale factor.
        up: The axis that points up, such as "z" or "-y". By default a scan is viewed from its camera, a
            shape with four legs stands on them, and any other has the longer of its y and z axes up.
        matches: If given, one for each shape after the first: its vertices, and their matches on the first.
            Matched shapes are rotated alike, so `up` is then an axis of the first.

    Raises:
        UsageError: If `up` is not an axis.
    """
    check_up(up)
    rotations = _select_rotations(shapes, up, matches)
    rotated = [shape.vertices @ rotation.T for shape, rotation in zip(shapes, rotations, strict=True)]
    centred = [points - (points.min(axis=0) + points.max(axis=0)) / 2 for points in rotated]
    radii = np.array([compute_norms(points).max() or 1.0 for points in centred])
    if radii.max() < _MAX_RADIUS_RATIO * radii.min():
        radii[:] = radii.max()
    return [points / radius for points, radius in zip(centred, radii, strict=True)]


def check_up(up: str | None) -> None:
    """Raise UsageError unless `up` is None or an axis name with an optional minus sign."""
    if up is not None and up.removeprefix("-") not in _FRONT_DIRECTIONS:
        raise UsageError(f"`up` is {up!r}; expected x, y, z, -x, -y or -z")


def make_view_rotation(up_vector: Array, front: Array) -> Array:
    """Return the rotation (3, 3) whose rows are the camera's right, up and front directions.

    Args:
        up_vector: (3,) the approximate up direction. If it is parallel to `front`, two rows are zero.
        front: (3,) the unit vector towards the viewer.
    """
    right = normalize_vectors(np.cross(up_vector, front))
    return np.stack([right, np.cross(front, right), front])


def _select_rotations(shapes: Sequence[Shape], up: str | None, matches: Sequence[VertexPairs]) -> list[Array]:
    """Shapes that can be aligned with the first follow the one among them whose orientation is best known."""
    alignments: dict[int, Array] = {0: _IDENTITY}
    for index, (vertices, target_vertices) in enumerate(matches, 1):
        rotation = fit_rotation(shapes[index].vertices[vertices], shapes[0].vertices[target_vertices])
        if rotation is not None:
            alignments[index] = rotation
    # A shape in another frame has no say in the first's up axis.
    unrotated = [
        shape for i, shape in enumerate(shapes) if np.allclose(alignments.get(i, _IDENTITY), _IDENTITY)
    ]
    default = _make_upright_rotation(up or find_longer_axis(unrotated))
    known = {} if up else {index: _infer_rotation(shape, default) for index, shape in enumerate(shapes)}
    known_rotations = {index: rotation for index, rotation in known.items() if rotation is not None}
    scan_indices = [index for index in known_rotations if shapes[index].viewpoint is not None]
    anchor = next((index for index in (*scan_indices, *known_rotations) if index in alignments), 0)
    first_rotation = known_rotations.get(anchor, default) @ alignments[anchor].T
    # A scan keeps its camera's view, from which alone it has no gaps.
    aligned = {i: first_rotation @ rotation for i, rotation in alignments.items() if i not in scan_indices}
    return [aligned.get(index, known_rotations.get(index, default)) for index in range(len(shapes))]


def _infer_rotation(shape: Shape, default: Array) -> Array | None:
    """Return the view of a scan or of a shape with four legs, or else None."""
    if shape.viewpoint is not None:
        return _make_scan_rotation(shape, default)
    if (axis := find_leg_axis(shape)) is None:
        return None
    upright = _make_upright_rotation(axis)
    horizontal_axes = upright[[0, 2]]
    variances, directions = np.linalg.eigh(np.cov(horizontal_axes @ shape.vertices.T))
    if variances[1] < _MIN_SIDE_VIEW_RATIO**2 * variances[0]:
        return upright
    front = np.copysign(1, directions[1, 0]) * directions[:, 0] @ horizontal_axes
    return make_view_rotation(upright[1], front)


def _make_upright_rotation(axis: str) -> Array:
    up_vector = _IDENTITY["xyz".index(axis[-1])] * (-1 if axis[0] == "-" else 1)
    return make_view_rotation(up_vector, np.array(_FRONT_DIRECTIONS[axis[-1]], float))


def _make_scan_rotation(shape: Shape, default: Array) -> Array:
    assert shape.viewpoint is not None
    centre, up_vector = shape.vertices.mean(axis=0), default[1]
    if shape.pixels is not None:
        # The least-squares displacement from one image row to the row above.
        up_vector = -np.linalg.lstsq(shape.pixels - shape.pixels.mean(axis=0), shape.vertices - centre)[0][0]
    rotation = make_view_rotation(up_vector, normalize_vectors(shape.viewpoint - centre))
    return rotation if rotation[0].any() else default
