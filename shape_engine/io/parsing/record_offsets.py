"""Sequential scans that locate records of varying length."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...ops.core.arrays import Array
from ...ops.core.jit import kernel

# Encodings of a length prefix: a little-endian or big-endian integer, or a double.
_LITTLE, _BIG, _DOUBLE = range(3)


def locate_records(
    buffer: Array, start: int, count: int, dtypes: Sequence[tuple[np.dtype[Any], np.dtype[Any] | None]]
) -> tuple[Array, Array, int]:
    """Locate every field of `count` records from byte offset `start` of the uint8 `buffer`.

    Args:
        dtypes: For each of f fields, the type of its values and of its length prefix (None for a scalar).

    Returns:
        (f, count) byte offsets, (f, count) value counts, and the end offset, which is -1 on overrun.
    """
    layout = np.zeros((len(dtypes), 3), np.int64)
    for row, (dtype, prefix) in zip(layout, dtypes, strict=True):
        row[0] = dtype.itemsize
        if prefix is not None:
            encoding = _DOUBLE if prefix.kind == "f" else _BIG if prefix.str[0] == ">" else _LITTLE
            row[1:] = prefix.itemsize, encoding
    # Lengths are doubles only in scanned text, where every value is a double.
    doubles = buffer.view(np.float64) if _DOUBLE in layout[:, 2] else np.empty(0)
    offsets, sizes = np.empty((2, len(dtypes), count), np.int64)
    return offsets, sizes, _scan_records(buffer, doubles, start, layout, offsets, sizes)


@kernel()
def _scan_records(
    buffer: Array, doubles: Array, offset: int, layout: Array, offsets: Array, sizes: Array
) -> int:
    for record in range(offsets.shape[1]):
        for field in range(len(layout)):
            item_bytes, prefix_bytes, encoding = layout[field, 0], layout[field, 1], layout[field, 2]
            if offset + prefix_bytes > len(buffer):
                return -1
            size = 0.0 if prefix_bytes else 1.0
            if encoding == _DOUBLE:
                size = doubles[offset // 8]
            else:
                for k in range(prefix_bytes):
                    size = 256 * size + buffer[offset + (k if encoding == _BIG else prefix_bytes - 1 - k)]
            offset += prefix_bytes
            if not (0 <= size * item_bytes <= len(buffer) - offset and size == int(size)):
                return -1
            offsets[field, record], sizes[field, record] = offset, int(size)
            offset += int(size) * item_bytes
    return offset


@kernel()
def locate_faces(values: Array, line_ends: Array, index: int, starts: Array, skip_line_rest: bool) -> int:
    """Locate text faces of the form `n i1 ... in`.

    Args:
        values: The file's numbers.
        line_ends: The index in `values` after each line.
        index: The index in `values` of the first face.
        starts: (m,) output, the index in `values` of each face.
        skip_line_rest: Whether to skip the values that follow a face on its last line.

    Returns:
        The index after the last face, or -1 on overrun.
    """
    line = 0
    for face in range(len(starts)):
        if index >= len(values) or not 0 <= values[index] < len(values) - index:
            return -1
        starts[face] = index
        index += 1 + int(values[index])
        if skip_line_rest:
            while line_ends[line] < index:
                line += 1
            index = line_ends[line]
    return index
