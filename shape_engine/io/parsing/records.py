"""Binary records of scalars and length-prefixed lists, as in PLY, binary OFF and legacy VTK."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...errors import ShapeError
from ...ops.core.arrays import Array
from .errors import make_truncation_error
from .polygons import RaggedArray, expand_ranges


@dataclass(frozen=True)
class Field:
    """A scalar of `dtype`, or, with `length_dtype`, a length followed by that many values of `dtype`."""

    name: str
    dtype: np.dtype[Any]
    length_dtype: np.dtype[Any] | None = None


@dataclass(frozen=True)
class Records:
    """The values of each field by name, and the byte offset after the last record."""

    scalars: dict[str, Array]
    lists: dict[str, RaggedArray]
    end: int


def read_records(buffer: Array, start: int, count: int, fields: Sequence[Field], name: str) -> Records:
    """Read `count` records from byte offset `start` of the uint8 `buffer`.

    Raises:
        ShapeError: If they overrun the buffer. The message refers to them by `name`, such as "faces".
    """
    if not count or not fields:
        return Records({}, {}, start)
    if count * sum((field.length_dtype or field.dtype).itemsize for field in fields) > len(buffer) - start:
        raise make_truncation_error(count, name)
    records = _read_uniform(buffer, start, count, fields) or _read_ragged(buffer, start, count, fields)
    if records is None:
        raise ShapeError(f"{make_truncation_error(count, name)}, or the length of a list in them is wrong")
    return records


def _read_uniform(buffer: Array, start: int, count: int, fields: Sequence[Field]) -> Records | None:
    """Return strided views if every list has the length that it has in the first record."""
    layout, end = [], start
    for field in fields:
        size = 1
        if field.length_dtype is not None:
            length = _make_unaligned_view(buffer, field.length_dtype)[end : end + 1]
            if not (len(length) and 0 <= length[0] <= len(buffer)):
                return None
            size, end = int(length[0]), end + field.length_dtype.itemsize
        layout.append((field, end, size))
        end += size * field.dtype.itemsize
    stride = end - start
    if start + count * stride > len(buffer):
        return None
    records = Records({}, {}, start + count * stride)
    for field, offset, size in layout:
        items: Array = np.ndarray((count, size), field.dtype, buffer, offset, (stride, field.dtype.itemsize))
        if (length_dtype := field.length_dtype) is None:
            records.scalars[field.name] = items[:, 0]
        elif (np.ndarray(count, length_dtype, buffer, offset - length_dtype.itemsize, stride) == size).all():
            records.lists[field.name] = RaggedArray(np.broadcast_to(size, count), items)
        else:
            return None
    return records


def _read_ragged(buffer: Array, start: int, count: int, fields: Sequence[Field]) -> Records | None:
    from .record_offsets import locate_records

    dtypes = [(field.dtype, field.length_dtype) for field in fields]
    field_offsets, field_sizes, end = locate_records(buffer, start, count, dtypes)
    if end < 0:
        return None
    records = Records({}, {}, end)
    for field, offsets, sizes in zip(fields, field_offsets, field_sizes, strict=True):
        values = _make_unaligned_view(buffer, field.dtype)
        if field.length_dtype is None:
            records.scalars[field.name] = values[offsets]
        else:
            items = values[expand_ranges(offsets, sizes, values.itemsize)]
            records.lists[field.name] = RaggedArray(sizes, items)
    return records


def _make_unaligned_view(buffer: Array, dtype: np.dtype[Any]) -> Array:
    """Return a view whose item i is the value at byte offset i."""
    return np.ndarray(max(len(buffer) - dtype.itemsize + 1, 0), dtype, buffer, 0, 1)
