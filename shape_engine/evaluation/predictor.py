"""The interface that evaluation requires of a model."""

from typing import Protocol

from ..match.prediction import Described
from ..ops.core.arrays import Array
from ..store.dataset import Record


class Predictor(Protocol):
    """A model that predicts NumPy arrays for stored shapes, such as a `Run`."""

    @property
    def refinement(self) -> str:
        """The default refinement method, or "none"."""

    @property
    def label_space(self) -> str | None:
        """The label space that a correspondence model predicts; None for any other model."""

    def described(self, record: Record, /) -> Described:
        """Return the prediction on the cleaned surface of `record`.

        Raises:
            ShapeError: If the model does not support the shape.
        """

    def compute_vertex_map(self, source: Described, target: Described, refine: str, /) -> Array:
        """Return (n,): the matching vertex of the target's file for each vertex of the source's file.

        Args:
            source: The prediction for the source shape.
            target: The prediction for the target shape.
            refine: A refinement method, or "none".
        """
