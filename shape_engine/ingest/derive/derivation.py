"""The base class of derivations."""

from dataclasses import dataclass
from typing import ClassVar

from numpy.random import Generator

from ...errors import ShapeError, UsageError
from ...ops.core.parameters import convert_fields
from .parent import Child, Parent

MAX_VERTICES = 5_000_000


@dataclass(frozen=True)
class Derivation:
    """A transform that makes new shapes. Subclass it as a frozen dataclass whose fields are the parameters.

    A subclass's docstring is its help text. Its `kind` and its field names are stored in each derived
    entry, and the order in which it draws random numbers determines its result for a seed.

    Attributes:
        kind: the name in `engine derive KIND`.
        version: increment it whenever the result changes; a rerun then derives the shapes again.
        partial: whether the results are partial shapes, which keep their parent's normalization.
        requires_faces: whether the parent must be a mesh.

    Raises:
        UsageError: if a parameter is invalid.
    """

    kind: ClassVar[str]
    version: ClassVar[int] = 1
    partial: ClassVar[bool] = False
    requires_faces: ClassVar[bool] = False

    def __post_init__(self) -> None:
        try:
            convert_fields(self)
            for name, value in vars(self).items():
                if isinstance(value, tuple) and (len(value) > 2 or value[0] > value[-1]):
                    raise UsageError(f"`{name}` must be one number or a range LOW,HIGH, not {value}")
            self.check_parameters()
        except UsageError as error:
            raise UsageError(f"{self.kind}: {error}") from None

    def check_parameters(self) -> None:
        """Raise UsageError if the parameters conflict."""

    @property
    def shapes_per_copy(self) -> int:
        """The number of shapes that each copy of a parent consists of."""
        return 1

    def is_partial(self, index: int) -> bool:
        """Return whether the child with this index is a partial shape."""
        return self.partial

    def __call__(self, parent: Parent, rng: Generator, index: int = 0) -> Child:
        """Derive one child. `index` counts the parent's children over all its copies.

        Raises:
            ShapeError: if the derivation does not apply to `parent`.
        """
        if self.requires_faces and parent.is_cloud:
            raise ShapeError(f"{self.kind} needs a mesh, but the shape is a point cloud")
        return self.derive(parent, rng, index)

    def derive(self, parent: Parent, rng: Generator, index: int) -> Child:
        """Implement `__call__`, for a parent that satisfies `requires_faces`."""
        raise NotImplementedError

    def estimate_vertex_count(self, parent_vertex_count: int) -> int:
        """Estimate a child's vertex count, for the memory budget."""
        return parent_vertex_count


def sample_range(bounds: tuple[float, ...], rng: Generator) -> float:
    """Sample uniformly from (low, high), or return the value of (value,). Both consume one random number."""
    return rng.uniform(bounds[0], bounds[-1])
