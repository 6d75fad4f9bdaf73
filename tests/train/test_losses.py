import math

import pytest
import torch
from torch.nn import functional

from shape_engine.train import info_nce_loss, label_loss, siamese_loss
from shape_engine.train.losses import classification

# All rows, scattered rows, and none.
MASKS = torch.stack([torch.arange(20) >= 0, torch.arange(20) % 3 == 1, torch.arange(20) < 0])


def make_rows(*size, seed=0):
    return torch.randn(*size, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


def compute_cross_entropy(anchors, positives, temperature):
    logits, partners = anchors @ positives.T / temperature, torch.arange(len(anchors))
    return (functional.cross_entropy(logits, partners) + functional.cross_entropy(logits.T, partners)) / 2


def test_the_siamese_loss_is_equation_7_2():
    anchors, positives, negatives = 0.3 * make_rows(3, 20, 4)
    pulled = sum(math.dist(a, p) ** 2 for a, p in zip(anchors, positives, strict=True)) / 20
    pushed = sum(max(0, 0.9 - math.dist(a, n)) ** 2 for a, n in zip(anchors, negatives, strict=True)) / 20
    assert siamese_loss(anchors, positives, negatives, 0.3, 0.9) == pytest.approx(0.7 * pulled + 0.3 * pushed)


@pytest.mark.parametrize("temperature", [0.5, 1e-3])
def test_info_nce_is_the_cross_entropy_in_both_directions(temperature):
    anchors, positives = make_rows(2, 20, 4)
    expected = compute_cross_entropy(anchors, positives, temperature)
    torch.testing.assert_close(info_nce_loss(anchors, positives, temperature), expected)


@pytest.mark.parametrize("temperature", [1 / 30, 1 / 70, 1e-3])
def test_masked_rows_count_neither_as_anchors_nor_as_negatives(temperature):
    rows = functional.normalize(make_rows(2, 3, 20, 4), dim=3).float().requires_grad_()
    actual = info_nce_loss(*rows, temperature, MASKS, unit_length=True)
    losses = [compute_cross_entropy(*rows[:, index, MASKS[index]], temperature) for index in (0, 1)]
    expected = torch.stack([*losses, torch.tensor(0.0)])
    torch.testing.assert_close(actual, expected, rtol=1e-5, atol=1e-5)
    torch.testing.assert_close(
        *(torch.autograd.grad(loss.sum(), rows) for loss in (actual, expected)), rtol=1e-3, atol=1e-3
    )


@pytest.mark.parametrize("spread", [1, 1000])
def test_the_blocked_label_loss_equals_the_dense_one(spread, monkeypatch):
    monkeypatch.setattr(classification, "_BLOCK_ENTRY_COUNT", 100)
    tensors = [(spread * make_rows(*size)).requires_grad_() for size in ((150, 5), (30, 5), (30,))]
    labels = torch.arange(150) % 30
    actual, expected = (
        label_loss(*tensors, labels),
        functional.cross_entropy(functional.linear(*tensors), labels),
    )
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(3 * loss, tensors) for loss in (actual, expected)))


def test_each_sample_of_a_batch_weighs_the_same_in_the_label_loss():
    tensors = [make_rows(*size).requires_grad_() for size in ((3, 20, 5), (30, 5), (30,))]
    labels, logits = torch.arange(60).view(3, 20) % 30, functional.linear(*tensors)
    mean, losses = classification.compute_label_losses(*tensors, labels, MASKS)
    expected = [functional.cross_entropy(logits[i, MASKS[i]], labels[i, MASKS[i]]) for i in (0, 1)]
    assert losses.tolist() == pytest.approx([*(loss.item() for loss in expected), 0])
    torch.testing.assert_close(*(torch.autograd.grad(loss, tensors) for loss in (mean, sum(expected) / 3)))
