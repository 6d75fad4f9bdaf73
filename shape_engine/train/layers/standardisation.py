"""A fixed shift and scale for each input channel."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class Standardisation(nn.Module):
    """y = (x - mean) * scale, with statistics that `calibrate` measures once on training shapes.

    Args:
        channels: Number of channels. An input with several groups of them shares the statistics among groups.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("scale", torch.ones(channels))

    def calibrate(self, samples: Sequence[Tensor], min_variance_ratio: float = 0.01) -> None:
        """Set `mean` and `scale` from the pooled samples, with equal weight for each sample.

        Args:
            samples: Each training shape's features, (..., groups * channels).
            min_variance_ratio: This fraction of the mean variance is added to every channel's variance, so
                that a nearly constant channel, such as a rare bin of SHOT, is not amplified.
        """
        moments = [torch.var_mean(x.reshape(-1, len(self.mean)), dim=0, correction=0) for x in samples]
        variances, means = map(torch.stack, zip(*moments, strict=True))
        variance = variances.mean(0) + means.var(0, correction=0)
        self.mean.copy_(means.mean(0))
        min_variance = min_variance_ratio * variance.mean()
        self.scale.copy_(torch.where(min_variance > 0, (variance + min_variance).rsqrt(), 1))

    def forward(self, x: Tensor) -> Tensor:
        """Standardize x (..., groups * channels), keeping its shape."""
        if x.shape[-1] == self.mean.shape[0]:
            return (x - self.mean).mul_(self.scale)
        return self.forward(x.reshape(-1, len(self.mean))).view_as(x)
