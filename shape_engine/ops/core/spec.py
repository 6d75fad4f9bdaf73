"""Specs: immutable descriptions of operators, with their dependencies and cache keys."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any, ClassVar, Self

from ...errors import UsageError
from .normalization import Placement
from .parameters import convert_fields, format_value
from .result import Field, Result
from .shape import Shape
from .surface import Surface


@dataclass(frozen=True)
class Spec[R: Result]:
    """An operator on one shape. Subclass it as a frozen dataclass whose fields are the parameters.

    Attributes:
        kind: The name in the spec string. The default is `module.Class`, by which workers import the class.
        version: Increment it whenever the result changes; the operator and its dependants are recomputed.
        result: The class that `compute` returns.

    Raises:
        UsageError: If a parameter has the wrong type, is out of its bounds, or is rejected by `check`.
    """

    kind: ClassVar[str]
    version: ClassVar[int] = 1
    result: ClassVar[type[Result]] = Field

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "kind" not in vars(cls):
            cls.kind = f"{cls.__module__}.{cls.__qualname__}"

    def __post_init__(self) -> None:
        try:
            convert_fields(self)
            self.check()
        except UsageError as error:
            raise UsageError(f"{self.kind}: {error}") from None

    def __str__(self) -> str:
        """Return the canonical spec string, which lists every parameter that is not None."""
        values = sorted((item.name, getattr(self, item.name)) for item in fields(self))
        assignments = ",".join(f"{name}={format_value(value)}" for name, value in values if value is not None)
        return f"{self.kind}:{assignments}" if assignments else self.kind

    def check(self) -> None:
        """Raise `UsageError` if the parameters are incompatible with each other."""

    def needs(self) -> tuple["Spec[Any]", ...]:
        """Return the dependencies, whose results `compute` receives in order. The default is the surface."""
        return (CleanedSurface(),)

    def compute(self, *inputs: Any, **_: Any) -> R:
        """Compute the result on the cleaned surface.

        Args:
            *inputs: The results of `needs()`, or the `Shape` and its `Placement` if that is empty.
        """
        raise NotImplementedError(f"{type(self).__name__} must define compute")

    def estimated_bytes(self, vertex_count: int, face_count: int) -> int | None:
        """Return the approximate stored size of the result, or None if it is unknown.

        Args:
            vertex_count: The number of vertices of the shape.
            face_count: The number of faces; 0 for a point cloud.
        """
        return None

    def fitted_on(self) -> "Spec[Any] | None":
        """Return the spec whose results on the training split determine a parameter that is still None."""
        return None

    def fit(self, results: Iterable[Any]) -> Self:
        """Return a copy with that parameter set, from the `results` of `fitted_on()`."""
        return self

    def fill_defaults(self) -> Self:
        """Return a copy with that parameter set independently of any shape, or `self` if it has no default.

        It is used where there is no training split, so that the results of different shapes are comparable.
        """
        return self

    def is_truncation_of(self, other: "Spec[Any]") -> bool:
        """Return whether `truncate` converts the result of `other` to this spec's."""
        return False

    def truncate(self, result: R) -> R:
        """Compute this spec's result from the `result` of a spec that it is a truncation of."""
        raise NotImplementedError(f"{type(self).__name__} must define truncate")

    def get_unquantized_spec(self) -> "Spec[Any] | None":
        """Return the spec whose result `quantize` converts to this one's, so that a store needs only that."""
        return None

    def quantize(self, result: Any) -> R:
        """Compute this spec's result from the `result` of `get_unquantized_spec()`."""
        raise NotImplementedError(f"{type(self).__name__} must define quantize")

    def compute_key(self, input_hashes: Sequence[str], placement: Placement) -> str:
        """Return the SHA-256 cache key of the result.

        Args:
            input_hashes: The content hash of each dependency's result, or of the shape if there are none.
            placement: Hashed only if there are no dependencies; otherwise their content already reflects it.
        """
        parts = [str(self), self.version, list(input_hashes), None if self.needs() else asdict(placement)]
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True)
class CleanedSurface(Spec[Surface]):
    """The repaired, scaled surface, with index maps to and from the file's vertices."""

    kind = "surface"
    result = Surface

    def needs(self) -> tuple[Spec[Any], ...]:
        return ()

    def compute(self, shape: Shape, placement: Placement) -> Surface:
        # Imported here so that reading a stored surface does not import SciPy.
        from ..cleaning.pipeline import build_surface

        return build_surface(shape, placement)

    def estimated_bytes(self, vertex_count: int, face_count: int) -> int:
        return 44 * vertex_count + 12 * (face_count or 6 * vertex_count)


def resolve_dependencies(specs: Iterable[Spec[Any]]) -> list[Spec[Any]]:
    """Return `specs` and their transitive dependencies, without duplicates, in topological order."""
    ordered: dict[Spec[Any], None] = {}

    def visit(spec: Spec[Any]) -> None:
        if spec not in ordered:
            for dependency in spec.needs():
                visit(dependency)
            ordered[spec] = None

    for spec in specs:
        visit(spec)
    return list(ordered)
