"""The patch primitive in plain torch, for devices and dtypes that have no fused kernel."""

import math

import torch
from torch import Tensor
from torch.nn import functional


def extract_patches_torch(x: Tensor, indptr: Tensor, indices: Tensor, weights: Tensor) -> Tensor:
    """Compute `extract_patches` as a batched product of rows that are padded to one length.

    With several kernels it synchronizes with the device, and stores an (entries, channels) tensor.

    Args:
        x: (n, channels).
        indptr: (rows + 1,).
        indices: (entries,).
        weights: (entries, kernels), of the dtype of `x`.

    Returns:
        (rows, kernels, channels).
    """
    if weights.shape[1] == 1:
        return functional.embedding_bag(
            indices, x, indptr, mode="sum", per_sample_weights=weights[:, 0], include_last_offset=True
        )[:, None]
    lengths = indptr.diff()
    max_length, chunk_size = int(lengths.max()), 2 * math.ceil(len(indices) / len(lengths))
    if max_length <= chunk_size:
        return _sum_padded_rows(x, indices, weights, indptr[:-1], indptr[1:], max_length)
    # A few long rows would pad all the others, so rows are summed in chunks.
    chunk_counts = (lengths + chunk_size - 1) // chunk_size
    rows = torch.repeat_interleave(chunk_counts)
    chunk_indices = torch.arange(len(rows), device=x.device) - (chunk_counts.cumsum(0) - chunk_counts)[rows]
    starts = indptr[rows] + chunk_size * chunk_indices
    sums = _sum_padded_rows(x, indices, weights, starts, indptr[rows + 1], chunk_size)
    return sums.new_zeros(len(lengths), *sums.shape[1:]).index_add_(0, rows, sums)


def _sum_padded_rows(
    x: Tensor, indices: Tensor, weights: Tensor, starts: Tensor, stops: Tensor, length: int
) -> Tensor:
    entries = starts[:, None] + torch.arange(length, device=x.device)
    mask = entries < stops[:, None]
    # Padding reads the following rows' entries: one shared entry would serialize the gradient's atomic adds.
    entries = entries.clamp_(max=len(indices) - 1).flatten()
    masked_weights = weights.index_select(0, entries).unflatten(0, mask.shape) * mask[:, :, None]
    return torch.bmm(masked_weights.mT, x.index_select(0, indices[entries]).unflatten(0, mask.shape))
