"""Siamese descriptors (Boscaini 2017, section 7.2)."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..config.settings import Settings
from ..data.batch import ShapeBatch
from ..data.points import PointSampler
from ..data.shape_set import ShapeSet
from ..data.streams import Pair, PairStream
from ..losses.contrastive import info_nce_loss, siamese_loss
from ..models.batched import BatchedNetwork, select_rows
from ..models.network import Inputs
from .base import BatchLoss, Task


class DescriptorTask(Task):
    """Per-vertex descriptors that agree at corresponding points; of unit length if trained by InfoNCE."""

    stream_class = PairStream

    @classmethod
    def check_shapes(cls, shapes: ShapeSet, settings: Settings) -> None:
        # Augmented copies of a shape correspond to each other, so they form pairs even without labels.
        if not settings.augment:
            super().check_shapes(shapes, settings)

    def forward(self, sample: Pair) -> Tensor:
        anchors = self._to_descriptors(self.network(sample.first, sample.anchors))
        positives = self._to_descriptors(self.network(sample.second, sample.positives))
        mask = torch.ones_like(sample.anchors, dtype=torch.bool)
        return self.compute_losses(anchors[None], positives[None], mask[None])[0]

    def compute_batch_loss(
        self, network: BatchedNetwork, shapes: ShapeBatch, points: PointSampler
    ) -> BatchLoss:
        *vertices, mask = points.sample_matches(shapes.select_shapes(0, 2), shapes.select_shapes(1, 2))
        rows, masks = (torch.stack(both, dim=1).flatten(0, 1) for both in (vertices, [mask, mask]))
        features, masks = network.compute_point_features(shapes, rows, masks)
        anchors, positives = self._to_descriptors(features).unflatten(0, (-1, 2)).unbind(1)
        mask = masks.unflatten(0, (-1, 2)).all(dim=1)
        is_valid = mask.sum(dim=1) > 1
        losses = self.compute_losses(anchors, positives, mask) * is_valid
        return BatchLoss(losses.mean(), losses, is_valid)

    def predict(self, inputs: Inputs) -> dict[str, Any]:
        return {"descriptors": self._to_descriptors(self.network(inputs, None)).cpu().numpy()}

    def _to_descriptors(self, features: Tensor) -> Tensor:
        has_unit_length = self.settings.loss == "infonce" and self.is_trainable
        return functional.normalize(features.float(), dim=-1) if has_unit_length else features.float()

    def compute_losses(self, anchors: Tensor, positives: Tensor, mask: Tensor) -> Tensor:
        """Return (b,) for descriptors (b, p, d) at corresponding points, of which `mask` (b, p) are valid."""
        settings = self.settings
        with torch.autocast(anchors.device.type, enabled=False):
            if settings.loss == "infonce":
                return info_nce_loss(anchors, positives, settings.temperature, mask, unit_length=True)
            negatives = select_rows(positives, _find_previous_valid(mask))
            return siamese_loss(anchors, positives, negatives, settings.gamma, settings.margin, mask)


def _find_previous_valid(mask: Tensor) -> Tensor:
    """For each column of mask (b, p), the nearest valid column before it, wrapping around."""
    latest = torch.where(mask, torch.arange(mask.shape[1], device=mask.device), -1).cummax(dim=1).values
    previous = latest.roll(1, 1)
    return torch.where(previous < 0, latest[:, -1:], previous).clamp(min=0)
