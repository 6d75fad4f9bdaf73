"""Operator results: frozen dataclasses that serialize to plain arrays and declare their vertex axes.

Cleaning removes some vertices of the source file and assigns each a representative among those that remain.
The field specifiers in this module tell `Result.to_source_indexing` how to treat a removed vertex.
"""

from collections.abc import Callable, Mapping
from dataclasses import MISSING, dataclass, field, fields, replace
from functools import cache
from typing import Any, NamedTuple, Protocol, Self, dataclass_transform

import numpy as np

from ...errors import EngineError
from .arrays import Array, Sparse
from .parameters import is_nullable_field

# `dataclasses.fields` takes as long as reading a small array.
_get_fields: Callable[[type], tuple[Any, ...]] = cache(fields)
_CSR_PARTS = ("data", "indices", "indptr")


class Payload(NamedTuple):
    """The stored form of a shape or a result: named arrays, and JSON-serializable attributes."""

    arrays: Mapping[str, Array]
    attributes: Mapping[str, Any]


class VertexMaps(Protocol):
    """The index maps between a cleaned surface and its source file."""

    @property
    def source_index(self) -> Array:
        """For each vertex of the surface, its index in the file."""

    @property
    def surface_index(self) -> Array:
        """For each vertex of the file, the index of its representative on the surface."""


def per_vertex(axis: int = 0, *, float64: bool = False, default: Any = MISSING) -> Any:
    """Declare a field with one value per vertex. A removed vertex takes its representative's value.

    Args:
        axis: The vertex axis.
        float64: Whether to keep double precision.
        default: The field's default, if it has one.
    """
    return field(default=default, metadata={"role": "values", "axis": axis, "float64": float64})


def vertex_weights() -> Any:
    """Declare an (n,) float64 field of masses. A removed vertex has mass 0, which preserves integrals."""
    return field(metadata={"role": "weights", "float64": True})


def vertex_indices() -> Any:
    """Declare a field whose values are vertex indices."""
    return field(metadata={"role": "indices"})


def vertex_form(*, default: Any = MISSING) -> Any:
    """Declare a sparse float64 bilinear form (n, n), or s of them stacked as (s n, n).

    The row and the column of a removed vertex are empty.
    """
    return field(default=default, metadata={"role": "form", "float64": True})


def vertex_operator() -> Any:
    """Declare a sparse (b n, n) operator, whose rows i b to i b + b - 1 belong to vertex i."""
    return field(metadata={"role": "operator"})


def float64() -> Any:
    """Declare a field that is not rounded to float32."""
    return field(metadata={"float64": True})


@dataclass_transform(
    eq_default=False,
    frozen_default=True,
    field_specifiers=(per_vertex, vertex_weights, vertex_indices, vertex_form, vertex_operator, float64),
)
def result_class[Class: type](cls: Class) -> Class:
    """Apply `dataclass(frozen=True, eq=False)`, and declare the field specifiers to type checkers."""
    dataclass(frozen=True, eq=False)(cls)
    return cls


@result_class
class Result:
    """The base class of every operator's result.

    A field contains a NumPy array, a SciPy sparse matrix, or a JSON-serializable value. Floating-point
    arrays are rounded to float32 on construction unless their field is declared float64, so that a result
    in memory equals the same result read from a store.
    """

    def __post_init__(self) -> None:
        for item in _get_fields(type(self)):
            value = getattr(self, item.name)
            if isinstance(value, np.generic):
                value = value.item()
            elif hasattr(value, "dtype"):
                precision = np.float64 if item.metadata.get("float64") else np.float32
                dtype = precision if value.dtype.kind == "f" else value.dtype
                if isinstance(value, np.ndarray):
                    value = np.asarray(value, dtype, order="C")
                elif value.dtype != dtype or type(value).__name__ != "csr_array":
                    value = _to_csr(value, dtype=dtype)
            object.__setattr__(self, item.name, value)

    def pack(self) -> Payload:
        """Serialize the fields, omitting those that are None.

        A sparse field `f` becomes the arrays `f_data`, `f_indices`, `f_indptr` and the attribute `f_shape`.
        """
        arrays: dict[str, Array] = {}
        attributes: dict[str, Any] = {}
        for item in fields(self):
            value = getattr(self, item.name)
            if isinstance(value, np.ndarray):
                arrays[item.name] = value
            elif hasattr(value, "indptr"):
                arrays |= {f"{item.name}_{part}": getattr(value, part) for part in _CSR_PARTS}
                attributes[f"{item.name}_shape"] = [int(size) for size in value.shape]
            elif value is not None:
                attributes[item.name] = value
        return Payload(arrays, attributes)

    @classmethod
    def unpack(cls, payload: Payload) -> Self:
        """Deserialize the output of `pack`.

        A field that is absent from `payload` is None if its annotation allows that, or else has its default.

        Raises:
            EngineError: If any other field is absent.
        """
        stored, values = {**payload.attributes, **payload.arrays}, dict[str, Any]()
        for item in _get_fields(cls):
            name = item.name
            if f"{name}_indptr" in payload.arrays:
                parts = tuple(payload.arrays[f"{name}_{part}"] for part in _CSR_PARTS)
                values[name] = _to_csr(parts, shape=tuple(payload.attributes[f"{name}_shape"]))
            elif name in stored or is_nullable_field(cls, name):
                values[name] = stored.get(name)
            elif item.default is item.default_factory is MISSING:
                raise EngineError(
                    f"the stored {cls.__name__} lacks the required field {name!r}; it has {sorted(stored)}. "
                    "If the class has changed, increment its spec's version and compute the operator again"
                )
        return cls(**values)

    def to_source_indexing(self, maps: VertexMaps) -> Self:
        """Return this result with one row per vertex of the source file, in the file's order.

        Args:
            maps: The `Surface` on which the result was computed.
        """
        if len(maps.source_index) == len(maps.surface_index):
            # No vertex was removed, and cleaning preserves the order.
            return self
        reindexed = {
            item.name: _remap_field(value, item.metadata, maps)
            for item in fields(self)
            if "role" in item.metadata and (value := getattr(self, item.name)) is not None
        }
        return replace(self, **reindexed)


@result_class
class Field(Result):
    """One row of `values` per vertex, such as a descriptor."""

    values: Array = per_vertex()


def _to_csr(source: Any, **options: Any) -> Sparse:
    """Build a `csr_array` whose indices are int32 if they fit."""
    from scipy.sparse import csr_array

    matrix = csr_array(source, **options)
    if max(*matrix.shape, matrix.nnz) <= np.iinfo(np.int32).max:
        matrix.indices = np.asarray(matrix.indices, np.int32)
        matrix.indptr = np.asarray(matrix.indptr, np.int32)
    return matrix


def _remap_field(value: Any, metadata: Mapping[str, Any], maps: VertexMaps) -> Any:
    source_index, surface_index, vertex_count = maps.source_index, maps.surface_index, len(maps.surface_index)
    match metadata["role"]:
        case "values":
            return np.take(value, surface_index, axis=metadata["axis"])
        case "weights":
            return np.bincount(source_index, value, vertex_count)
        case "indices":
            return source_index[value]
        case "form":
            entries, form_count = value.tocoo(), value.shape[0] // value.shape[1]
            form_index, row = np.divmod(entries.row, value.shape[1])
            coordinates = form_index * vertex_count + source_index[row], source_index[entries.col]
            return _to_csr((entries.data, coordinates), shape=(form_count * vertex_count, vertex_count))
        case _:
            height = value.shape[0] // len(source_index)
            rows = value[(surface_index[:, None].astype(np.int64) * height + np.arange(height)).ravel()]
            parts = rows.data, source_index[rows.indices], rows.indptr
            return _to_csr(parts, shape=(vertex_count * height, vertex_count))
