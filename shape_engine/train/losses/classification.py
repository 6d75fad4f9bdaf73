"""Cross-entropy over very many labels, in blocks of rows, so that no (rows, labels) matrix is kept."""

from typing import Any

import torch
from torch import Tensor

from ..models.batched import get_compute_dtype

_BLOCK_ENTRY_COUNT = 1 << 21


def label_loss(features: Tensor, weight: Tensor, bias: Tensor, labels: Tensor) -> Tensor:
    """The mean cross-entropy of softmax(features weight' + bias), as in section 8.1 of Boscaini 2017.

    Args:
        features: (p, d).
        weight, bias: (label count, d) and (label count,).
        labels: (p,) int64.
    """
    mask = torch.ones_like(labels, dtype=torch.bool)
    return compute_label_losses(features[None], weight, bias, labels[None], mask[None])[0]


def compute_label_losses(
    features: Tensor, weight: Tensor, bias: Tensor, labels: Tensor, mask: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the mean of `label_loss` over a batch, and each sample's loss (b,) without gradients.

    Args:
        features: (b, p, d).
        labels, mask: (b, p), the labels and which rows count.
    """
    row_weights = mask.to(weight.dtype) / mask.sum(dim=1, keepdim=True).clamp(min=1)
    losses: tuple[Tensor, Tensor] = _BlockedCrossEntropy.apply(features, weight, bias, labels, row_weights)
    return losses


def split_rows(row_count: int, label_count: int) -> list[slice]:
    """Return slices that cut a (row_count, label_count) matrix into blocks of a few megabytes."""
    size = max(64, _BLOCK_ENTRY_COUNT // label_count)
    return [slice(start, start + size) for start in range(0, row_count, size)]


class _BlockedCrossEntropy(torch.autograd.Function):
    """Computes each block's gradients in the forward pass, while its probabilities are in memory."""

    @staticmethod
    def forward(
        ctx: Any, features: Tensor, weight: Tensor, bias: Tensor, labels: Tensor, row_weights: Tensor
    ) -> tuple[Tensor, Tensor]:
        dtype = get_compute_dtype(weight)
        matrix, offset = weight.to(dtype), bias.to(dtype)
        features_gradient, weight_gradient, bias_gradient = map(torch.zeros_like, (features, weight, bias))
        losses = weight.new_zeros(len(features))
        for block in split_rows(features.shape[1], len(weight)):
            rows = features[:, block].to(dtype).flatten(0, 1)
            targets, scales = labels[:, block].reshape(-1, 1), row_weights[:, block].reshape(-1, 1)
            logits = torch.addmm(offset, rows, matrix.T)
            errors = logits.softmax(dim=1, dtype=weight.dtype)
            # The top probability is at least 1 / label count, so its logarithm gives the normalizer safely.
            normalizers = logits.amax(dim=1, keepdim=True).to(errors) - errors.amax(dim=1, keepdim=True).log()
            losses += (scales * (normalizers - logits.gather(1, targets))).view(len(features), -1).sum(dim=1)
            errors.scatter_add_(1, targets, torch.full_like(scales, -1)).mul_(scales)
            bias_gradient += errors.sum(dim=0)
            errors = errors.to(dtype)
            features_gradient[:, block] = (errors @ matrix).unflatten(0, (len(features), -1))
            weight_gradient += errors.T @ rows
        ctx.save_for_backward(features_gradient, weight_gradient, bias_gradient)
        ctx.mark_non_differentiable(losses)
        return losses.mean(), losses

    @staticmethod
    def backward(ctx: Any, mean_gradient: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        scale = mean_gradient / len(ctx.saved_tensors[0])
        return *(scale * gradient for gradient in ctx.saved_tensors), None, None
