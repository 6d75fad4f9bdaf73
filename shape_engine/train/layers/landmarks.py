"""Each point's position and orientation, relative to learned landmarks and axes."""

from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from .initialization import make_random_weights

# Scales lengths on a shape of unit area to about 1.
_GAIN = 4
# Keeps the distance to a landmark differentiable.
_MIN_SQUARED_DISTANCE = 1e-3 * _GAIN**2


class PointGeometry(NamedTuple):
    """What every `LandmarkFrames` of a network reads of n points on b shapes. Positions y include the gain.

    Attributes:
        homogeneous: (b, 2 n, 4), each point's (y, 1) followed by its (normal, 0).
        attended: (b, m, 6), the positions and normals of the first m points.
        log_areas: (b, 1, m).
        squared_norms, heights: (b, n, 1), |y|^2 plus the minimum squared distance, and y . normal.
    """

    homogeneous: Tensor
    attended: Tensor
    log_areas: Tensor
    squared_norms: Tensor
    heights: Tensor

    @classmethod
    def from_points(cls, positions: Tensor, normals: Tensor, areas: Tensor) -> Self:
        """The arguments are those of `LandmarkFrames.forward`, with a leading batch dimension."""
        positions = _GAIN * positions
        both = torch.stack(
            [functional.pad(positions, (0, 1), value=1), functional.pad(normals, (0, 1))], dim=2
        )
        return cls(
            both.flatten(1, 2),
            both[:, : areas.shape[1], :, :3].flatten(2),
            areas.log()[:, None],
            _compute_dots(positions, positions) + _MIN_SQUARED_DISTANCE,
            _compute_dots(positions, normals),
        )


class LandmarkFrames(nn.Module):
    """A linear map of six values for each landmark, all invariant to rotation and translation.

    Landmark j is the mean position p_j under the weights softmax(w_j x) times area. Its axis u_j is a learned
    mix of all the landmarks' positions and mean normals, and its second axis u_j x u_(j-1) distinguishes left
    from right. A point y with normal n gets (y - p_j) and n along both axes, |y - p_j|, and n along y - p_j.

    Unlike diffusion, this passes information between the connected components of a scan.
    """

    def __init__(self, in_channels: int, out_channels: int, landmark_count: int) -> None:
        super().__init__()
        self.attention = nn.Linear(in_channels, landmark_count, bias=False)
        self.axes = make_random_weights(landmark_count, 2 * landmark_count, fan_in=2 * landmark_count)
        self.linear = nn.Linear(6 * landmark_count, out_channels, bias=False)

    def forward(self, x: Tensor, positions: Tensor, normals: Tensor, areas: Tensor) -> Tensor:
        """Return (n, out_channels).

        Args:
            x: (n, in_channels), of which the first m points attend.
            positions: (n, 3), from the centre of area, in characteristic lengths.
            normals: (n, 3) unit vectors.
            areas: (m,), of the first m points.
        """
        geometry = PointGeometry.from_points(positions[None], normals[None], areas[None])
        return self.compute_features(x[None, : len(areas)], geometry)

    def compute_features(self, x: Tensor, geometry: PointGeometry) -> Tensor:
        """Return (b n, out_channels) from the features x (b, m, in_channels) of the attended points."""
        logits, count = self.attention(x).mT, len(self.axes)
        with torch.autocast(x.device.type, enabled=False):
            weights = geometry.log_areas.add(logits, alpha=2).softmax(dim=2)
            landmarks, mean_normals = weights.bmm(geometry.attended).chunk(2, dim=2)
            axes = self.axes.expand(len(x), -1, -1).bmm(torch.cat([landmarks, mean_normals], dim=1))
            # An axis whose terms cancel stays short, instead of getting an arbitrary direction.
            axes = axes * (_compute_dots(axes, axes) + 0.01).rsqrt()
            # One product gives y and n along u_j, the second axis and p_j, each measured from an origin:
            # p_j for the axes, and p_j / 2 for p_j, which yields (|y|^2 - |y - p_j|^2) / 2.
            directions = torch.cat([axes, torch.linalg.cross(axes, axes.roll(1, 1)), landmarks], dim=1)
            origins = torch.cat([landmarks, landmarks, landmarks / 2], dim=1)
            planes = torch.cat([directions, -_compute_dots(directions, origins)], dim=2)
            products = geometry.homogeneous.bmm(planes.mT).view(len(x), -1, 6 * count)
            y_along_axes, y_along_p, n_along_axes, n_along_p = products.split([2 * count, count] * 2, dim=2)
            distances = geometry.squared_norms.sub(y_along_p, alpha=2).clamp(min=_MIN_SQUARED_DISTANCE).sqrt()
            outward = (geometry.heights - n_along_p) / distances
            values = torch.cat([y_along_axes, n_along_axes, distances - 1, outward], dim=2)
        y: Tensor = self.linear(values.flatten(0, 1))
        return y


def _compute_dots(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(dim=2, keepdim=True)
