"""Sparse matrices as plain tensors."""

from typing import NamedTuple

import torch
from torch import Tensor

from .patches.extraction import Neighbours, extract_patches


class SparseMatrix(NamedTuple):
    """A CSR matrix (m, n), for operators that are not learned.

    Attributes:
        indptr: (m + 1,) offsets of each row's entries.
        indices: (entries,) column indices.
        data: (entries,) values.
    """

    indptr: Tensor
    indices: Tensor
    data: Tensor

    def __matmul__(self, x: Tensor) -> Tensor:
        """Multiply by x (n, channels), giving (m, channels)."""
        return extract_patches(x, Neighbours(self.indptr, self.indices), self.data[:, None]).flatten(1)

    def gather_patches(self, x: Tensor, bin_count: int, vertices: Tensor | None = None) -> Tensor:
        """Apply this matrix as a patch operator that has `bin_count` consecutive rows per vertex.

        Args:
            x: (n, channels).
            bin_count: Rows per patch.
            vertices: (p,) indices of the patches to return, or None for all.

        Returns:
            (patches, bin_count * channels).
        """
        # On a GPU, computing every row is cheaper than synchronizing to count the selected rows' entries.
        if vertices is not None and x.is_cpu:
            rows = (vertices[:, None] * bin_count + torch.arange(bin_count, device=x.device)).flatten()
            neighbours, entries = Neighbours(self.indptr, self.indices).select_rows(rows)
            return SparseMatrix(*neighbours, self.data[entries]).gather_patches(x, bin_count)
        patches = (self @ x).reshape(-1, bin_count * x.shape[1])
        return patches if vertices is None else patches.index_select(0, vertices)
