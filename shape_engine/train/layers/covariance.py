"""The covariance layer (Masci et al. 2015; Boscaini 2017, section 7.3)."""

import torch
from torch import Tensor, nn


class Covariance(nn.Module):
    """G = sum_x a(x) (f(x) - mu)(f(x) - mu)', where mu = sum_x a(x) f(x) and a is a vertex's area fraction.

    At unit area this is the integral of section 7.3.
    """

    def forward(self, features: Tensor, mass: Tensor) -> Tensor:
        """Compute the area-weighted covariance of one shape's features, or of each shape's in a batch.

        Args:
            features: (n, p) or (b, n, p). Padding must be finite.
            mass: (n,) or (b, n) vertex areas in any unit, and zero for padding.

        Returns:
            (p, p) or (b, p, p), in at least float32.
        """
        # Shapes of one class differ by less than half precision resolves.
        with torch.autocast(features.device.type, enabled=False):
            features = features.to(torch.promote_types(features.dtype, torch.float32))
            weights = (mass / mass.sum(-1, keepdim=True)).to(features.dtype)[..., None]
            centred = features - weights.mT @ features
            return centred.mT @ (weights * centred)
