"""Losses that pull corresponding descriptors together and push the others apart."""

import math

import torch
from torch import Tensor
from torch.nn import functional

# Sums of exponentials this large or small still fit in float32.
_MAX_SAFE_EXPONENT = 70


def siamese_loss(
    anchors: Tensor,
    positives: Tensor,
    negatives: Tensor,
    gamma: float,
    margin: float,
    mask: Tensor | None = None,
) -> Tensor:
    """(1 - gamma) mean |a - p|^2 + gamma mean (margin - |a - n|)_+^2: equation (7.2) of Boscaini 2017.

    Args:
        anchors, positives, negatives: (p, d), or (b, p, d) for b losses.
        mask: (p,) or (b, p), the rows that count. Default: all.
    """
    pulled = (anchors - positives).square().sum(dim=-1)
    pushed = functional.relu(margin - torch.linalg.vector_norm(anchors - negatives, dim=-1)).square()
    return _average_valid((1 - gamma) * pulled + gamma * pushed, mask)


def info_nce_loss(
    anchors: Tensor,
    positives: Tensor,
    temperature: float,
    mask: Tensor | None = None,
    *,
    unit_length: bool = False,
) -> Tensor:
    """The cross-entropy of finding each row's partner among all rows by inner product, in both directions.

    Args:
        anchors, positives: (p, d), or (b, p, d) for b losses.
        mask: (p,) or (b, p), the rows that count, also as negatives. Default: all.
        unit_length: no row is longer than 1, which bounds the logits and more than halves the time.
    """
    shares_exponential = unit_length and 1 / temperature <= _MAX_SAFE_EXPONENT
    scaled = anchors / temperature
    logits = (scaled / math.log(2) if shares_exponential else scaled) @ positives.mT
    if mask is not None:
        # A finite penalty keeps the logarithms of masked rows finite.
        penalties = ~mask * (torch.finfo(torch.float32).min / 4)
        logits.add_(penalties[..., None]).add_(penalties[..., None, :])
    if shares_exponential:
        powers = logits.exp2_()
        sums = torch.stack([powers.sum(dim=-1), powers.sum(dim=-2)])
        normalizers = (sums if mask is None else sums + ~mask).log().sum(dim=0)
    else:
        normalizers = logits.logsumexp(dim=-1) + logits.logsumexp(dim=-2)
    return _average_valid(normalizers / 2 - (scaled * positives).sum(dim=-1), mask)


def _average_valid(losses: Tensor, mask: Tensor | None) -> Tensor:
    if mask is None:
        return losses.mean(dim=-1)
    return (losses * mask).sum(dim=-1) / mask.sum(dim=-1).clamp(min=1)
