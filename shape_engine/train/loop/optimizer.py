"""Muon for weight matrices, Adam for the other parameters, and the learning rate's schedule."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

_WARMUP_FRACTION, _DECAY_FRACTION = 0.03, 0.7
_BETA1, _BETA2 = 0.9, 0.99
# The quintic of Jordan et al. 2024, which takes every singular value to about 1 in five iterations.
_NEWTON_SCHULZ_COEFFICIENTS = 3.4445, -4.7750, 2.0315
_NEWTON_SCHULZ_ITERATIONS = 5
# Orthogonalizing a matrix whose shorter side exceeds this costs more than the rest of the step.
_MAX_MUON_SIZE = 512
# Matrices up to this size are padded to share one batch, since their cost is in the number of operations.
_MAX_PADDED_SIZE = 128
_ADAM_REFERENCE_WIDTH = 256


def get_learning_rate_factor(fraction: float) -> float:
    """Return the multiple of the peak learning rate at this fraction of the run: warm-up, hold, decay."""
    return max(0.0, min(0.05 + fraction / _WARMUP_FRACTION, 1.0, (1 - fraction) / _DECAY_FRACTION))


class MuonAdam(torch.optim.Optimizer):
    """Muon (orthogonalized momentum; Jordan et al. 2024) with updates as large as Adam's, or else Adam.

    Unlike torch's Muon, it orthogonalizes matrices in batches, can multiply in float32 where bfloat16
    is emulated, and keeps the learning rate and the step count in tensors, so that a step can be captured.
    Every parameter must have a gradient.

    Args:
        weight_decay: applies to the parameters with two dimensions.
        use_bfloat16: orthogonalize in bfloat16 instead of the parameters' dtype.
    """

    def __init__(
        self, parameters: Iterable[Tensor], lr: float, weight_decay: float, *, use_bfloat16: bool = False
    ) -> None:
        parameters = list(parameters)
        self.learning_rate = torch.tensor(float(lr), device=parameters[0].device)
        self.step_count = torch.zeros_like(self.learning_rate)
        super().__init__(parameters, {"lr": self.learning_rate, "weight_decay": weight_decay})
        self._adam_parameters: list[Tensor] = []
        by_size = defaultdict(list)
        for parameter in parameters:
            self.state[parameter]["exp_avg"] = torch.zeros_like(parameter)
            if parameter.ndim == 2 and min(parameter.shape) <= _MAX_MUON_SIZE:
                size = sorted(parameter.shape) if max(parameter.shape) > _MAX_PADDED_SIZE else ()
                by_size[parameter.dtype, *size].append(parameter)
            else:
                self.state[parameter]["exp_avg_sq"] = torch.zeros_like(parameter)
                self._adam_parameters.append(parameter)
        self._matrix_batches = [_MatrixBatch(matrices, use_bfloat16) for matrices in by_size.values()]

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Update the parameters from their gradients, without waiting for the device."""
        self.step_count += 1
        (group,) = self.param_groups
        parameters = group["params"]
        torch._foreach_lerp_(self._get_state(parameters, "exp_avg"), _get_gradients(parameters), 1 - _BETA1)
        if matrices := [parameter for parameter in parameters if parameter.ndim == 2]:
            torch._foreach_mul_(matrices, 1 - self.learning_rate * group["weight_decay"])
        for batch in self._matrix_batches:
            averages = self._get_state(batch.matrices, "exp_avg")
            batch.apply_momenta(
                torch._foreach_lerp(_get_gradients(batch.matrices), averages, _BETA1), self.learning_rate
            )
        if self._adam_parameters:
            self._apply_adam(self._adam_parameters)

    def _get_state(self, parameters: list[Tensor], name: str) -> list[Tensor]:
        return [self.state[parameter][name] for parameter in parameters]

    def _apply_adam(self, parameters: list[Tensor]) -> None:
        gradients, squares = _get_gradients(parameters), self._get_state(parameters, "exp_avg_sq")
        torch._foreach_lerp_(squares, torch._foreach_mul(gradients, gradients), 1 - _BETA2)
        denominators = torch._foreach_sqrt(squares)
        torch._foreach_add_(denominators, 1e-8)
        updates = torch._foreach_div(self._get_state(parameters, "exp_avg"), denominators)
        bias_correction = (1 - _BETA2**self.step_count).sqrt() / (1 - _BETA1**self.step_count)
        torch._foreach_mul_(updates, self.learning_rate * bias_correction)
        # Adam moves every weight alike, so a layer's output would move in proportion to its input width.
        torch._foreach_mul_(
            updates, [_ADAM_REFERENCE_WIDTH / p.shape[1] if p.ndim == 2 else 1.0 for p in parameters]
        )
        torch._foreach_sub_(parameters, updates)


class _MatrixBatch:
    """Matrices in one buffer, each with its shorter side first. Zero padding stays zero."""

    def __init__(self, matrices: list[Tensor], use_bfloat16: bool) -> None:
        self.matrices, self._dtype = matrices, torch.bfloat16 if use_bfloat16 else matrices[0].dtype
        sizes = [sorted(matrix.shape) for matrix in matrices]
        self._buffer = matrices[0].new_zeros(len(matrices), *map(max, zip(*sizes, strict=True)))
        self._views = [
            (padded.T if matrix.shape[0] > matrix.shape[1] else padded)[: matrix.shape[0], : matrix.shape[1]]
            for matrix, padded in zip(matrices, self._buffer, strict=True)
        ]
        self._scales = matrices[0].new_tensor([[[0.2 * math.sqrt(long_side)]] for _, long_side in sizes])

    def apply_momenta(self, momenta: Sequence[Tensor], learning_rate: Tensor) -> None:
        torch._foreach_copy_(self._views, list(momenta))
        x = (self._buffer / (self._buffer.norm(dim=(1, 2), keepdim=True) + 1e-12)).to(self._dtype)
        torch.mul(_orthogonalize(x), self._scales * learning_rate, out=self._buffer)
        torch._foreach_sub_(self.matrices, self._views)


def _orthogonalize(x: Tensor) -> Tensor:
    """Iterate x <- (a + b G + c G^2) x, with G = x x', on matrices (b, r, c) of unit norm with r <= c."""
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    # For wide matrices it is cheaper to update G and the product of the factors. bfloat16 is too coarse.
    is_wide = x.shape[2] > 2 * x.shape[1] and x.dtype != torch.bfloat16
    gram = x.bmm(x.mT)
    y = torch.eye(x.shape[1], dtype=x.dtype, device=x.device).expand_as(gram) if is_wide else x
    for remaining in reversed(range(_NEWTON_SCHULZ_ITERATIONS)):
        polynomial = gram.baddbmm(gram, gram, beta=b, alpha=c)
        y = y.baddbmm(polynomial, y, beta=a)
        if remaining and is_wide:
            product = gram.baddbmm(polynomial, gram, beta=a)
            gram = product.baddbmm(product, polynomial, beta=a)
        elif remaining:
            gram = y.bmm(y.mT)
    return y.bmm(x) if is_wide else y


def _get_gradients(parameters: list[Tensor]) -> list[Any]:
    return [parameter.grad for parameter in parameters]
