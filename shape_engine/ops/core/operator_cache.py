"""In-memory computation and caching of operators."""

from collections.abc import Callable, Sequence
from typing import Any, overload

import numpy as np

from ...errors import EngineError, ShapeError, UsageError
from .normalization import Placement
from .registry import parse_spec
from .result import Result
from .shape import Shape
from .spec import CleanedSurface, Spec

_NO_SCALING = Placement("none")


def run_spec[R: Result](spec: Spec[R], inputs: Sequence[Any]) -> R:
    """Call `spec.compute(*inputs)` and validate the result. Every operator, local or on a worker, runs here.

    Raises:
        UsageError: If the result is not an instance of `spec.result`.
        ShapeError: If the result contains NaN.
    """
    try:
        result = spec.compute(*inputs)
    except EngineError as error:
        if spec.needs():
            error.args = (f"{spec.kind}: {error}",)
        raise
    if not isinstance(result, spec.result):
        expected, actual = spec.result.__name__, type(result).__name__
        raise UsageError(f"{spec.kind}: compute must return {expected}, not {actual}")
    for name, array in result.pack().arrays.items():
        # The minimum is NaN if any element is, and needs no temporary array.
        if array.dtype.kind in "fc" and array.size and np.isnan(array.min()):
            raise ShapeError(f"{spec.kind}: the result's field {name!r} contains NaN")
    return result


class Operators:
    """An in-memory cache of one shape's operators, indexed by spec like a dataset record.

    Args:
        shape: The shape to compute on.
        placement: Its normalization. By default the shape keeps its size.

    Raises:
        UsageError: If `shape` is not a `Shape`.
    """

    def __init__(self, shape: Shape, placement: Placement = _NO_SCALING) -> None:
        if not isinstance(shape, Shape):
            raise UsageError(f"expected a Shape, not {type(shape).__name__}; shape_engine.read opens files")
        self.shape, self.placement = shape, placement
        self._results: dict[Spec[Any], Any] = {}

    @overload
    def cleaned[R: Result](self, spec: Spec[R]) -> R: ...
    @overload
    def cleaned(self, spec: str) -> Any: ...
    def cleaned(self, spec: str | Spec[Any]) -> Any:
        """Return the result of `spec`, indexed by the vertices of the cleaned surface."""
        return self._get_result(parse_spec(spec))

    def _get_result[R: Result](self, spec: Spec[R]) -> R:
        if spec not in self._results:
            inputs = [self.cleaned(dependency) for dependency in spec.needs()] or [self.shape, self.placement]
            resolved = spec.fill_defaults()
            if (fit_spec := resolved.fitted_on()) is not None:
                # A custom spec without a default: this shape is the only sample to fit its parameter on.
                resolved = resolved.fit([self.cleaned(fit_spec)])
            self._results[spec] = run_spec(resolved, inputs)
        result: R = self._results[spec]
        return result

    def evict(self, predicate: Callable[[Spec[Any]], bool]) -> None:
        """Drop the results whose spec satisfies `predicate`. They are recomputed on the next access."""
        self._results = {spec: result for spec, result in self._results.items() if not predicate(spec)}

    def __getitem__(self, spec: str | Spec[Any]) -> Any:
        """Return the result of `spec`, with one row per vertex of `shape`."""
        return self.cleaned(spec).to_source_indexing(self.cleaned(CleanedSurface()))


@overload
def compute[R: Result](shape: Shape, spec: Spec[R], *, max_vertices: int | None = None) -> R: ...
@overload
def compute(shape: Shape, spec: str, *, max_vertices: int | None = None) -> Any: ...
def compute(shape: Shape, spec: str | Spec[Any], *, max_vertices: int | None = None) -> Any:
    """Compute one operator of a shape, without rescaling the shape.

    Args:
        shape: A mesh, point cloud or gridded scan.
        spec: A spec, or a spec string such as "hks:k=64".
        max_vertices: Compute on at most this many vertices, and extend the result to the rest.

    Returns:
        An instance of `spec.result`, with one row per vertex of `shape`, in the same order.

    Raises:
        UsageError: If `spec` or `max_vertices` is invalid.
        ShapeError: If the shape is not a surface, or the operator is undefined on it.
    """
    return Operators(shape, Placement("none", max_vertices=max_vertices))[spec]
