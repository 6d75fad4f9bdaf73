"""The primitive behind every patch convolution: weighted sums over each vertex's neighbours."""

from typing import NamedTuple

import torch
from torch import Tensor

from .torch_backend import extract_patches_torch
from .triton_support import can_use_triton


class Neighbours(NamedTuple):
    """A CSR sparsity pattern.

    Attributes:
        indptr: (rows + 1,) int32 or int64. Row i has the entries from indptr[i] up to indptr[i + 1].
        indices: (entries,) int32 or int64, each entry's vertex.
    """

    indptr: Tensor
    indices: Tensor

    def select_rows(self, rows: Tensor) -> tuple["Neighbours", Tensor]:
        """Extract some rows. The result's size depends on the data, so on a GPU this synchronizes.

        Args:
            rows: (p,) row indices, which may repeat.

        Returns:
            The pattern of those rows, and the index in this pattern of each of its entries.
        """
        starts = self.indptr[rows]
        lengths = self.indptr[rows + 1] - starts
        indptr = torch.cat([lengths.new_zeros(1), lengths.cumsum(0, dtype=lengths.dtype)])
        shifts = (starts - indptr[:-1]).repeat_interleave(lengths)
        entries = shifts + torch.arange(len(shifts), device=shifts.device)
        return Neighbours(indptr, self.indices[entries]), entries


def extract_patches(x: Tensor, neighbours: Neighbours, weights: Tensor) -> Tensor:
    """Compute out[i, j, :] = sum over the entries e of row i of weights[e, j] x[indices[e], :], as in (6.1).

    Args:
        x: (n, channels).
        neighbours: The CSR pattern, with indices in [0, n).
        weights: (entries, kernels).

    Returns:
        (rows, kernels, channels), accumulated in at least float32. Under bfloat16 autocast, float32 sums are
        rounded to bfloat16 for the matrix product that follows.

    Raises:
        UsageError: The pattern is inconsistent with `x` or `weights`. The Triton kernels check only the
            number of entries, and return NaN for a row with an index out of range.
    """
    x = x.to(torch.promote_types(x.dtype, torch.float32))
    arguments = x, *neighbours, weights.to(x.dtype)
    # Imported on first use: both compilers are slow to import, and Triton may not be installed.
    if can_use_triton(x):
        from .triton_kernels import extract_patches_triton

        return extract_patches_triton(*arguments)
    if x.is_cpu:
        from .cpu_backend import extract_patches_cpu

        return extract_patches_cpu(*arguments)
    return extract_patches_torch(*arguments)
