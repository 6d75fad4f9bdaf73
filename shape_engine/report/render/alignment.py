"""The rotation that displays a matched shape in the orientation of its target."""

import math

import numpy as np

from ...ops.core.arrays import Array

# Below this correlation the matches are too poor to define an orientation.
_MIN_CORRELATION = 0.4
# Two poses in one frame fit best at a small angle, which would only tilt a figure that stands upright.
_MAX_POSE_ANGLE = math.radians(30)
_MAX_RESIDUAL_RATIO = 0.5
_MIN_AXIS_COSINE = 0.9


def fit_rotation(source_points: Array, target_points: Array) -> Array | None:
    """Return the rotation R (3, 3) that minimizes sum |R s_i - t_i|^2 for centred points (Kabsch 1976).

    Args:
        source_points, target_points: (p, 3) matched points, at any position and scale.

    Returns:
        R; the identity if the points already share a frame; None if they do not determine a rotation.
    """
    if len(source_points) < 3:
        return None
    source, target = (points - points.mean(axis=0) for points in (source_points, target_points))
    covariance = target.T @ source / (np.linalg.norm(source) * np.linalg.norm(target) or 1.0)
    left, _, right = np.linalg.svd(covariance)
    orthogonal = left @ right
    handedness = np.sign(np.linalg.det(orthogonal))
    # A mirrored map within one frame reflects one axis. A half turn would disguise it as a correct map.
    if np.all(np.sort(orthogonal.diagonal()) * [-1, 1, 1] > _MIN_AXIS_COSINE):
        return np.eye(3)
    rotation: Array = left * [1, 1, handedness] @ right
    if (correlation := np.sum(rotation * covariance)) < _MIN_CORRELATION:
        return None
    is_small = rotation.trace() > 1 + 2 * math.cos(_MAX_POSE_ANGLE)
    is_negligible = 1 - correlation > _MAX_RESIDUAL_RATIO * (1 - covariance.trace())
    return np.eye(3) if is_small and is_negligible else rotation
