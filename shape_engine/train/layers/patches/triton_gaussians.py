"""MoNet's Gaussian weights on a GPU: one Triton launch for each pass, in place of dozens of small ones."""

from typing import Any

import torch
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from .triton_kernels import count_blocks, jit_kernel

_ENTRY_BLOCK, _KERNEL_BLOCK = tl.constexpr(128), tl.constexpr(16)


def compute_gaussian_weights(terms: Tensor, means: Tensor, log_sigmas: Tensor) -> Tensor:
    """Compute w[e, j] = a_e exp(-|(u_e - mu_j) / sigma_j|^2 / 2), with gradients for mu and log sigma only.

    Args:
        terms: (entries, 2 d + 2) float32, with the columns u^2, u, 1 and log a.
        means: (1, kernels, d) float32.
        log_sigmas: (1, kernels, d) float32.

    Returns:
        (entries, kernels) float32.
    """
    weights: Tensor = _GaussianWeights.apply(terms.contiguous(), means.contiguous(), log_sigmas.contiguous())
    return weights


class _GaussianWeights(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, terms: Tensor, means: Tensor, log_sigmas: Tensor) -> Tensor:
        entry_count, (_, kernel_count, dimension_count) = terms.shape[0], means.shape
        weights = terms.new_empty((entry_count, kernel_count))
        ctx.sizes = entry_count, kernel_count, dimension_count
        ctx.grid = (
            count_blocks(entry_count, _ENTRY_BLOCK.value),
            count_blocks(kernel_count, _KERNEL_BLOCK.value),
        )
        with torch.cuda.device_of(terms):
            _evaluate_gaussians[ctx.grid](terms, means, log_sigmas, weights, *ctx.sizes)
        ctx.save_for_backward(terms, means, log_sigmas, weights)
        return weights

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_weights: Tensor) -> tuple[None, Tensor, Tensor]:
        terms, means, log_sigmas, weights = ctx.saved_tensors
        grad_means, grad_log_sigmas = torch.zeros_like(means), torch.zeros_like(log_sigmas)
        _accumulate_gradients[ctx.grid](
            terms,
            means,
            log_sigmas,
            weights,
            grad_weights.contiguous(),
            grad_means,
            grad_log_sigmas,
            *ctx.sizes,
        )
        return None, grad_means, grad_log_sigmas


@jit_kernel
def _evaluate_gaussians(
    terms: tl.tensor,
    means: tl.tensor,
    log_sigmas: tl.tensor,
    weights: tl.tensor,
    entry_count: tl.tensor,
    kernel_count: tl.tensor,
    DIMENSIONS: tl.constexpr,
) -> None:
    entries = (tl.program_id(0).to(tl.int64) * _ENTRY_BLOCK + tl.arange(0, _ENTRY_BLOCK))[:, None]
    kernels = (tl.program_id(1) * _KERNEL_BLOCK + tl.arange(0, _KERNEL_BLOCK))[None, :]
    is_entry, is_kernel = entries < entry_count, kernels < kernel_count
    coordinates = terms + entries * (2 * DIMENSIONS + 2) + DIMENSIONS
    squared_norms = tl.zeros((_ENTRY_BLOCK, _KERNEL_BLOCK), tl.float32)
    for axis in tl.static_range(DIMENSIONS):
        offsets = kernels * DIMENSIONS + axis
        differences = tl.load(coordinates + axis, is_entry, 0.0) - tl.load(means + offsets, is_kernel, 0.0)
        z = differences * tl.exp(-tl.load(log_sigmas + offsets, is_kernel, 0.0))
        squared_norms += z * z
    log_areas = tl.load(coordinates + DIMENSIONS + 1, is_entry, 0.0)
    weight_tile = tl.exp(log_areas - 0.5 * squared_norms)
    tl.store(weights + entries * kernel_count + kernels, weight_tile, is_entry & is_kernel)


@jit_kernel
def _accumulate_gradients(
    terms: tl.tensor,
    means: tl.tensor,
    log_sigmas: tl.tensor,
    weights: tl.tensor,
    grad_weights: tl.tensor,
    grad_means: tl.tensor,
    grad_log_sigmas: tl.tensor,
    entry_count: tl.tensor,
    kernel_count: tl.tensor,
    DIMENSIONS: tl.constexpr,
) -> None:
    """With z = (u - mu) / sigma: dw / d mu = w z / sigma, and dw / d log sigma = w z^2."""
    entries = (tl.program_id(0).to(tl.int64) * _ENTRY_BLOCK + tl.arange(0, _ENTRY_BLOCK))[:, None]
    kernels = tl.program_id(1) * _KERNEL_BLOCK + tl.arange(0, _KERNEL_BLOCK)
    is_entry, is_kernel = entries < entry_count, kernels < kernel_count
    coordinates = terms + entries * (2 * DIMENSIONS + 2) + DIMENSIONS
    weight_offsets, weight_mask = entries * kernel_count + kernels[None, :], is_entry & is_kernel[None, :]
    weight_tile = tl.load(weights + weight_offsets, weight_mask, 0.0)
    grad_exponents = weight_tile * tl.load(grad_weights + weight_offsets, weight_mask, 0.0)
    for axis in tl.static_range(DIMENSIONS):
        offsets = kernels * DIMENSIONS + axis
        mean = tl.load(means + offsets, is_kernel, 0.0)
        inverse_sigma = tl.exp(-tl.load(log_sigmas + offsets, is_kernel, 0.0))
        z = (tl.load(coordinates + axis, is_entry, 0.0) - mean[None, :]) * inverse_sigma[None, :]
        grad_z = grad_exponents * z
        tl.atomic_add(grad_means + offsets, tl.sum(grad_z, 0) * inverse_sigma, is_kernel, sem="relaxed")
        tl.atomic_add(grad_log_sigmas + offsets, tl.sum(grad_z * z, 0), is_kernel, sem="relaxed")
