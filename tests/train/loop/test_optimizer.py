import torch

from shape_engine.train.loop.optimizer import MuonAdam, get_learning_rate_factor

# Small matrices of either orientation share a padded batch; the last two do not.
MATRIX_SIZES = [(8, 24), (30, 5), (1, 7), (200, 12), (12, 200)]


def test_the_optimizer_agrees_with_torchs_muon_and_adam():
    torch.manual_seed(0)
    initial = [torch.randn(size) for size in [*MATRIX_SIZES, (8,), (2, 1, 3)]]
    actual, expected = ([tensor.clone().requires_grad_() for tensor in initial] for _ in range(2))
    optimizers = [
        MuonAdam(actual, 0.01, 0.1),
        torch.optim.Muon(expected[:-2], 0.01, 0.1, 0.9, adjust_lr_fn="match_rms_adamw"),
        torch.optim.Adam(expected[-2:], 0.01, (0.9, 0.99)),
    ]
    for _ in range(5):
        for ours, reference in zip(actual, expected, strict=True):
            ours.grad = torch.randn_like(ours)
            reference.grad = ours.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(actual[-2:], expected[-2:])
    for ours, reference, start in zip(actual[:-2], expected, initial, strict=False):
        # torch's Muon rounds to bfloat16.
        assert (ours - reference).norm() < 0.03 * (reference - start).norm()


def test_the_learning_rate_rises_holds_and_falls_to_zero():
    factors = [get_learning_rate_factor(fraction) for fraction in (0, 0.02, 0.1, 0.3, 0.9, 1)]
    assert 0 < factors[0] < factors[1] < factors[2] == factors[3] == 1 > factors[4] > factors[5] == 0
