"""The Stanford polygon format, PLY."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...errors import ShapeError
from ...ops.core.arrays import Array
from ...ops.core.shape import Shape
from ..limits import check_pixel_count
from ..parsing.attributes import find_named_attributes, make_shape, stack_columns
from ..parsing.errors import NO_VERTICES
from ..parsing.grids import compute_distant_viewpoint
from ..parsing.polygons import RaggedArray, to_vertex_indices, triangulate, triangulate_strips
from ..parsing.records import Field, Records, read_records
from ..parsing.text import TextRows
from .reader_input import ReaderInput

_TYPES = {
    **{"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"},
    **{f"{sign}int{8 * size}": f"{sign or 'i'}{size}" for sign in ("", "u") for size in (1, 2, 4, 8)},
    **{"half": "f2", "float16": "f2", "float": "f4", "float32": "f4", "double": "f8", "float64": "f8"},
}
_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_MAGIC = re.compile(rb"(?i)(?:\xef\xbb\xbf)?\s*ply\s")
_HEADER_END = re.compile(rb"(?i)[\r\n][ \t]*end_header[ \t]*(?:\r?\n|\r|$)")
_MAX_HEADER_BYTES = 2**20
_WRONG_WIDTH = "the number of values does not match the header"


@dataclass
class _Element:
    name: str
    count: int
    fields: list[Field] = field(default_factory=list)


@dataclass
class _Header:
    end: int
    encoding: str = ""
    elements: list[_Element] = field(default_factory=list)
    obj_info: dict[str, str] = field(default_factory=dict)


def read_ply(source: ReaderInput) -> Shape:
    """Read text or binary PLY with polygons, triangle strips, a range grid or only points."""
    buffer = source.file.read_array()
    header = _read_header(buffer.data)
    elements = (_read_text if header.encoding == "ascii" else _read_binary)(buffer, header)
    if "vertex" not in elements:
        raise ShapeError(NO_VERTICES)
    columns = elements["vertex"].scalars
    if (vertices := stack_columns(columns, "x y z", dtype=np.float64)) is None:
        raise ShapeError("its vertices have no x, y and z properties")
    faces = _read_faces(vertices, elements)
    grid = _read_range_grid(vertices, elements, header) if "range_grid" in elements else {}
    return make_shape(vertices, faces, *find_named_attributes(columns), **({} if len(faces) else grid))


def _read_header(data: memoryview) -> _Header:
    if not _MAGIC.match(data):
        raise ShapeError("this is not a PLY file: it does not start with 'ply' in ASCII or UTF-8")
    if not (end := _HEADER_END.search(data, 0, _MAX_HEADER_BYTES)):
        raise ShapeError("the header is truncated: it has no end_header line")
    header = _Header(end.end())
    for line_number, line in enumerate(bytes(data[: end.start()]).splitlines(), 1):
        tokens = line.decode(errors="replace").lower().split()
        try:
            _parse_header_line(header, tokens)
        except (LookupError, ValueError):
            raise ShapeError(f"line {line_number}: invalid header line {' '.join(tokens)[:60]!r}") from None
    if not header.encoding:
        raise ShapeError("the header has no format line")
    return header


def _parse_header_line(header: _Header, tokens: list[str]) -> None:
    def to_dtype(type_name: str) -> np.dtype[Any]:
        return np.dtype(_BYTE_ORDERS[header.encoding] + _TYPES[type_name])

    match tokens:
        case ["format", encoding, *_] if encoding in _BYTE_ORDERS:
            header.encoding = encoding
        case ["element", name, count] if count.isdecimal():
            header.elements.append(_Element(name, int(count)))
        case ["property", "list", length_type, item_type, name] if to_dtype(length_type).kind != "f":
            header.elements[-1].fields.append(Field(name, to_dtype(item_type), to_dtype(length_type)))
        case ["property", item_type, name, *_]:
            header.elements[-1].fields.append(Field(name, to_dtype(item_type)))
        case ["obj_info", key, value]:
            header.obj_info[key] = value
        case ["format" | "element" | "property", *_]:
            raise ValueError


def _read_binary(buffer: Array, header: _Header) -> dict[str, Records]:
    offset, elements = header.end, {}
    for element in header.elements:
        records = read_records(buffer, offset, element.count, element.fields, f"{element.name} records")
        if element.count:
            elements[element.name], offset = records, records.end
    if buffer[offset:].tobytes().strip(b"\0\r\n\t \x1a"):
        raise ShapeError(f"the file has {len(buffer) - offset:,} bytes more than its header declares")
    return elements


def _read_text(buffer: Array, header: _Header) -> dict[str, Records]:
    """Scan the text, and read its values as binary records in which every type is float64."""
    rows, double = TextRows.from_bytes(buffer.tobytes(), header.end), np.dtype(np.float64)
    buffer = rows.values.view(np.uint8)
    has_line_per_record = len(rows) == sum(element.count for element in header.elements)
    offset, row, elements = 0, 0, {}
    for element in header.elements:
        if not element.count:
            continue
        fields = [Field(f.name, double, None if f.length_dtype is None else double) for f in element.fields]
        lines = rows[row : row + element.count]
        if has_line_per_record and all(f.length_dtype is None for f in fields):
            lines.reject_rows(lines.widths != len(fields), _WRONG_WIDTH)
        records = read_records(buffer, offset, element.count, fields, f"{element.name} records")
        if has_line_per_record:
            widths = len(records.scalars) + sum(1 + lists.sizes for lists in records.lists.values())
            lines.reject_rows(lines.widths != widths, _WRONG_WIDTH)
            for axis in sorted(records.scalars.keys() & {*"xyz"}):
                lines.require_finite(records.scalars[axis][:, None])
        _restore_uint8(records.scalars, element.fields)
        elements[element.name], offset, row = records, records.end, row + element.count
    if offset < len(buffer):
        raise rows.make_token_error(offset // double.itemsize, "the file has more than its header declares")
    return elements


def _restore_uint8(columns: dict[str, Array], fields: list[Field]) -> None:
    """Cast uchar columns back, so that a very dark colour is not interpreted as fractions of 1."""
    for name in columns.keys() & {f.name for f in fields if f.dtype == np.uint8}:
        values = np.nan_to_num(columns[name]).clip(0, 255).astype(np.uint8)
        if np.array_equal(values, columns[name]):
            columns[name] = values


def _get_index_lists(elements: dict[str, Records], element_name: str) -> RaggedArray:
    lists = elements[element_name].lists
    for name in ("vertex_indices", "vertex_index"):
        if name in lists:
            return lists[name]
    candidates = [name for name in lists if "tex" not in name.replace("vertex", "")]
    if len(candidates) != 1:
        raise ShapeError(f"its {element_name} element has no vertex_indices list")
    return lists[candidates[0]]


def _read_faces(vertices: Array, elements: dict[str, Records]) -> Array:
    faces = []
    if "face" in elements:
        faces.append(triangulate(vertices, _get_index_lists(elements, "face")))
    if "tristrips" in elements:
        lists = _get_index_lists(elements, "tristrips")
        # A strip ends at the end of its list, or at a -1.
        items = np.insert(lists.items.ravel().astype(np.float64), np.cumsum(lists.sizes), -1)
        sizes = np.diff(np.flatnonzero(items == -1), prepend=-1) - 1
        faces.append(triangulate_strips(RaggedArray(sizes, items[items != -1]), len(vertices)))
    return faces[0] if len(faces) == 1 else np.concatenate([np.empty((0, 3), np.int32), *faces])


def _read_range_grid(vertices: Array, elements: dict[str, Records], header: _Header) -> dict[str, Any]:
    """Return the scan fields of a Stanford range grid, which is an orthographic view down the z axis."""
    cells = _get_index_lists(elements, "range_grid")
    size_texts = [header.obj_info.get(key, "") for key in ("num_rows", "num_cols")]
    height, width = (int(text) if text.isdecimal() and len(text) < 10 else 0 for text in size_texts)
    if height * width != (count := len(cells.sizes)):
        raise ShapeError(f"obj_info num_rows x num_cols is {height} x {width}; expected {count} grid cells")
    check_pixel_count(height, width)
    vertex_cells = np.full(len(vertices), -1)
    occupied = np.flatnonzero(cells.sizes)
    vertex_cells[to_vertex_indices(cells, len(vertices)).ravel()] = np.repeat(occupied, cells.sizes[occupied])
    viewpoint = compute_distant_viewpoint(vertices, np.array([0, 0, 1]))
    if vertex_cells.min() < 0 or len(occupied) != len(vertices):
        # Without exactly one pixel per vertex, it is read as a point cloud.
        return {"viewpoint": viewpoint}
    pixels = np.column_stack(np.divmod(vertex_cells, width))
    return {"pixels": pixels, "image_size": (height, width), "viewpoint": viewpoint}
