"""Pooling between the levels of a hierarchy (Boscaini 2017, section 4.1.1)."""

from torch import Tensor, nn

from .sparse import SparseMatrix


class Pooling(nn.Module):
    """y = P x, where P maps between two adjacent levels of a hierarchy."""

    def forward(self, x: Tensor, operator: SparseMatrix) -> Tensor:
        """Pool or unpool.

        Args:
            x: (n, channels).
            operator: P (m, n). A level's `pooling` matrix averages each cell's children by mass, and its
                `unpooling` matrix copies each cell's value to its children.

        Returns:
            (m, channels).
        """
        return operator @ x
