"""The Point Cloud Library's PCD."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...errors import ShapeError
from ...ops.core.arrays import Array
from ...ops.core.shape import Shape
from ..parsing.attributes import find_named_attributes, make_shape, stack_columns
from ..parsing.errors import NO_VERTICES, convert_errors, make_truncation_error
from ..parsing.grids import from_point_image
from ..parsing.text import TextRows, find_text_start
from .reader_input import ReaderInput

_DATA_LINE = re.compile(rb"(?i)[\r\n][ \t]*DATA[ \t]+(\w+)[ \t]*(?:\r?\n|\r|$)")
_MAX_HEADER_BYTES = 2**20


@dataclass(frozen=True)
class _Header:
    """`fields` has each field's name, type and number of values."""

    fields: list[tuple[str, np.dtype[Any], int]]
    point_count: int
    height: int
    viewpoint: Array
    encoding: str
    end: int

    @property
    def is_organised(self) -> bool:
        return 1 < self.height < self.point_count


def read_pcd(source: ReaderInput) -> Shape:
    """Read text, binary or compressed PCD. An organised cloud becomes a gridded scan."""
    header = _read_header(source.data)
    columns = (_read_text if header.encoding == "ascii" else _read_binary)(source.data, header)
    if (points := stack_columns(columns, "x y z")) is None:
        raise ShapeError(f"its FIELDS are {' '.join(columns)[:200]}; expected x, y and z among them")
    colours, normals = find_named_attributes(columns)
    if (packed := columns.get("rgb", columns.get("rgba"))) is not None and packed.itemsize == 4:
        # The bits are 0x??RRGGBB, whatever the declared type.
        little_endian = np.ascontiguousarray(packed, packed.dtype.newbyteorder("<"))
        colours = little_endian.view(np.uint8).reshape(-1, 4)[:, 2::-1]
    if header.is_organised:
        return from_point_image(points.reshape(header.height, -1, 3), colours, normals, header.viewpoint)
    # Writers put a zero VIEWPOINT in every cloud, so it does not indicate a camera.
    viewpoint = header.viewpoint if header.viewpoint.any() else None
    return make_shape(points, None, colours, normals, viewpoint=viewpoint)


def _read_header(data: bytes) -> _Header:
    start = find_text_start(data)
    if not (data_line := _DATA_LINE.search(data, 0, _MAX_HEADER_BYTES)):
        raise ShapeError("this is not a PCD file, or its header is truncated: it has no DATA line")
    lines = data[start : data_line.start()].decode("latin-1").lower().splitlines()
    entries = {tokens[0]: tokens[1:] for line in lines if (tokens := line.partition("#")[0].split())}
    with convert_errors("the header is invalid", LookupError, ValueError, TypeError, SyntaxError):
        names = entries.get("fields") or entries["columns"]
        types, sizes = entries.get("type", "f" * len(names)), entries.get("size", "4" * len(names))
        dtypes = [np.dtype(f"<{code}{int(size)}") for code, size in zip(types, sizes, strict=True)]
        fields = list(zip(names, dtypes, map(int, entries.get("count", "1" * len(names))), strict=True))
        height = int(entries.get("height", "1")[0])
        width = int((entries.get("width") or entries["points"])[0])
        point_count = int(entries.get("points", [str(width * height)])[0])
        viewpoint = np.array(entries.get("viewpoint", [0, 0, 0])[:3], float).reshape(3)
    if any(dtype.kind not in "fiu" or count < 1 for _, dtype, count in fields):
        raise ShapeError("each TYPE must be F, I or U, and each COUNT at least 1")
    if point_count == 0:
        raise ShapeError(NO_VERTICES)
    if min(width, height) < 1 or point_count != width * height:
        raise ShapeError(f"POINTS is {point_count}; expected WIDTH {width} times HEIGHT {height}")
    if (encoding := data_line[1].decode().lower()) not in ("ascii", "binary", "binary_compressed"):
        raise ShapeError(f"DATA is {encoding!r}; expected ascii, binary or binary_compressed")
    return _Header(fields, point_count, height, viewpoint, encoding, data_line.end())


def _read_text(data: bytes, header: _Header) -> dict[str, Array]:
    rows, width = TextRows.from_bytes(data, header.end), sum(count for *_, count in header.fields)
    if len(rows) < header.point_count:
        raise make_truncation_error(header.point_count, "points")
    if len(rows) > header.point_count:
        raise rows.make_error(header.point_count, f"the header declares only {header.point_count:,} points")
    rows.reject_rows(rows.widths != width, f"the header declares {width} values")
    values, columns, index = rows.get_columns(0, width), {}, 0
    for name, dtype, count in header.fields:
        with np.errstate(invalid="ignore", over="ignore"):
            columns[name] = values[:, index].astype(dtype) if name in ("rgb", "rgba") else values[:, index]
        index += count
    # Only an organised cloud may have missing points.
    if not header.is_organised and (points := stack_columns(columns, "x y z")) is not None:
        rows.require_finite(points)
    return columns


def _read_binary(data: bytes, header: _Header) -> dict[str, Array]:
    record_size = sum(count * dtype.itemsize for _, dtype, count in header.fields)
    buffer = np.frombuffer(data, np.uint8, offset=header.end)
    # Compressed data is stored field by field, and uncompressed data point by point.
    if is_compressed := header.encoding == "binary_compressed":
        buffer = _decompress_points(buffer, header.point_count * record_size)
    # PCL pads its files to a whole page, so a longer file is valid.
    if len(buffer) < header.point_count * record_size:
        raise make_truncation_error(header.point_count, "points")
    columns: dict[str, Array] = {}
    offset = 0
    for name, dtype, count in header.fields:
        size = count * dtype.itemsize
        start, stride = (offset * header.point_count, size) if is_compressed else (offset, record_size)
        columns[name] = np.ndarray(header.point_count, dtype, buffer, start, stride)
        offset += size
    return columns


def _decompress_points(buffer: Array, expected_size: int) -> Array:
    from ..parsing.lzf import MAX_RATIO, decompress

    compressed_size, size = buffer[:8].view("<u4").tolist() if len(buffer) >= 8 else (0, 0)
    if not 0 < compressed_size <= len(buffer) - 8:
        raise ShapeError("the file is truncated: it ends inside its compressed points")
    if size != expected_size or size > MAX_RATIO * compressed_size:
        raise ShapeError(f"the compressed points do not expand to the {expected_size:,} bytes declared")
    points = np.empty(size, np.uint8)
    if not decompress(buffer[8 : 8 + compressed_size], points):
        raise ShapeError("the compressed points are corrupt")
    return points
