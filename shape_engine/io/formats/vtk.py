"""Legacy VTK, in the cell layouts before and since version 5.

VTK's own reader is not used, because a truncated file can crash the process.
"""

import re
from collections.abc import Iterator

import numpy as np

from ...errors import ShapeError
from ...ops.core.arrays import Array
from ...ops.core.shape import Shape
from ..parsing.attributes import make_shape
from ..parsing.errors import NO_VERTICES, convert_errors, make_truncation_error
from ..parsing.polygons import NO_POLYGONS, RaggedArray, expand_ranges, triangulate, triangulate_strips
from ..parsing.records import Field, read_records
from ..parsing.text import TextRows
from .reader_input import ReaderInput

_HEADER = re.compile(rb"(?i)[\r\n]\s{0,99}(ASCII|BINARY)\s+DATASET\s+(\w+)")
# The headings of the sections that are read. All others are skipped.
_HEADING = re.compile(
    rb"(?i)\n[ \t]*((?:POINTS|POLYGONS|TRIANGLE_STRIPS|CELLS|CELL_TYPES|POINT_DATA|CELL_DATA|NORMALS|RGBA?|"
    rb"COLOU?RS?|COLOR_SCALARS|SCALARS)[ \t][ -~\t]{0,999})\r?(?:\n\s*LOOKUP_TABLE[ \t]+\S+[ \t\r]*)?(?:\n|$)"
)
_CELL_ARRAY = re.compile(rb"(?i)\s*(?:OFFSETS|CONNECTIVITY)[ \t]+(\w+)[ \t\r]*\n")
_TYPES = {
    **{"float": "f4", "double": "f8", "vtkidtype": "i4"},
    **{"char": "i1", "short": "i2", "int": "i4", "long": "i8"},
    **{"unsigned_char": "u1", "unsigned_short": "u2", "unsigned_int": "u4", "unsigned_long": "u8"},
    **{f"vtktype{sign}int{8 * size}": f"{sign or 'i'}{size}" for sign in ("", "u") for size in (1, 2, 4, 8)},
}
# VTK cell types. Those below _TRIANGLE are points and lines.
_TRIANGLE, _STRIP, _POLYGON, _QUAD = 5, 6, 7, 9


class _Cursor:
    def __init__(self, data: bytes, offset: int, is_text: bool) -> None:
        self._data, self._offset = data, offset
        self._rows = TextRows.from_bytes(data, offset) if is_text else None

    def iter_headings(self) -> Iterator[list[str]]:
        while match := _HEADING.search(self._data, self._offset - 1):
            self._offset = match.end()
            yield match[1].decode().lower().split()

    def read_values(self, count: int, type_name: str) -> Array:
        data, dtype = self._data, np.dtype(">" + _TYPES[type_name])
        if (rows := self._rows) is None:
            start, self._offset = self._offset, self._offset + count * dtype.itemsize
            if not start <= self._offset <= len(data):
                raise make_truncation_error(count, "values")
            return np.frombuffer(data, dtype, count, start)
        row = np.searchsorted(rows.offsets, self._offset)
        start = int(rows.starts[row]) if row < len(rows) else len(rows.values)
        if not 0 <= count <= len(rows.values) - start:
            raise make_truncation_error(count, "values")
        # The search for the next heading resumes at the line after these values.
        next_row = np.searchsorted(rows.starts, start + count)
        self._offset = data.rfind(b"\n", 0, rows.offsets[next_row]) + 1 if next_row < len(rows) else len(data)
        if np.isfinite(rows.values[start + count : start + count + 1]).any():
            raise rows.make_token_error(start + count, f"there are more values than the {count:,} declared")
        return rows.values[start : start + count]

    def read_triples(self, count: int, width: int, type_name: str) -> Array:
        return self.read_values(count * width, type_name).reshape(count, width)[:, :3]

    def read_cells(self, count: int, size: int) -> RaggedArray:
        if (offsets := self._read_cell_array(count)) is not None:
            if (connectivity := self._read_cell_array(size)) is None:
                raise make_truncation_error(size, "CONNECTIVITY values")
            return from_offsets(offsets, connectivity)
        # Before version 5, each cell is its point count followed by its point indices.
        values = self.read_values(size, "int")
        fields = [Field("points", values.dtype, values.dtype)]
        records = read_records(values.view(np.uint8), 0, count, fields, "cells")
        if records.end != values.nbytes:
            raise ShapeError(f"its {count:,} cells have fewer than the {size:,} values declared")
        return records.lists.get("points", NO_POLYGONS)

    def _read_cell_array(self, count: int) -> Array | None:
        if not (match := _CELL_ARRAY.match(self._data, self._offset)):
            return None
        self._offset = match.end()
        return self.read_values(count, match[1].decode().lower())


def read_vtk(source: ReaderInput) -> Shape:
    """Read text or binary polydata, or an unstructured grid without volume cells."""
    if not (header := _HEADER.search(source.data, 0, 4096)):
        raise ShapeError("this is not a VTK file: it has no ASCII or BINARY line before a DATASET line")
    if (dataset_type := header[2].decode().upper()) not in ("POLYDATA", "UNSTRUCTURED_GRID"):
        raise ShapeError(f"its DATASET is {dataset_type}; expected POLYDATA or UNSTRUCTURED_GRID")
    arrays, cells = _read_sections(_Cursor(source.data, header.end(), header[1].upper() == b"ASCII"))
    if "points" not in arrays:
        raise ShapeError(NO_VERTICES)
    polygons, strips = cells.get("polygons", NO_POLYGONS), cells.get("triangle_strips", NO_POLYGONS)
    if "cells" in cells:
        polygons, strips = _select_surface_cells(cells["cells"], arrays.get("cell_types", np.empty(0)))
    return assemble_shape(arrays["points"], polygons, strips, arrays.get("colours"), arrays.get("normals"))


def _read_sections(cursor: _Cursor) -> tuple[dict[str, Array], dict[str, RaggedArray]]:
    arrays: dict[str, Array] = {}
    cells: dict[str, RaggedArray] = {}
    is_point_data = False
    for tokens in cursor.iter_headings():
        point_count = len(arrays.get("points", ()))
        with convert_errors(f"invalid heading {' '.join(tokens).upper()[:60]!r}", KeyError, ValueError):
            match tokens:
                case ["points", count, type_name]:
                    arrays["points"] = cursor.read_triples(int(count), 3, type_name)
                case ["polygons" | "triangle_strips" | "cells" as name, count, size]:
                    cells[name] = cursor.read_cells(int(count), int(size))
                case ["cell_types", count]:
                    arrays["cell_types"] = cursor.read_values(int(count), "int")
                case ["point_data" | "cell_data" as name, _]:
                    is_point_data = name == "point_data"
                case ["normals", _, type_name] | ["normals", "3", _, type_name] if is_point_data:
                    arrays["normals"] = cursor.read_triples(point_count, 3, type_name)
                case ["color_scalars", _, "3" | "4" as width] if is_point_data:
                    arrays["colours"] = cursor.read_triples(point_count, int(width), "unsigned_char")
                case ["scalars", name, dtype, "3" | "4" as width] | [name, "3" | "4" as width, _, dtype] if (
                    is_point_data and name.startswith(("rgb", "colo"))
                ):
                    arrays["colours"] = cursor.read_triples(point_count, int(width), dtype)
                case ["points" | "polygons" | "triangle_strips" | "cells", *_] if not is_point_data:
                    raise ValueError("expected 2 arguments")
    return arrays, cells


def _select_surface_cells(cells: RaggedArray, cell_types: Array) -> tuple[RaggedArray, RaggedArray]:
    """Return the polygons and the strips of an unstructured grid."""
    if len(cell_types) != len(cells.sizes):
        raise make_truncation_error(len(cells.sizes), "CELL_TYPES")
    is_polygon, is_strip = np.isin(cell_types, (_TRIANGLE, _POLYGON, _QUAD)), cell_types == _STRIP
    if not (is_polygon | is_strip | (cell_types < _TRIANGLE)).all():
        raise ShapeError("it has cells that are not polygons, such as tetrahedra; extract its surface first")
    starts, items = np.cumsum(cells.sizes) - cells.sizes, cells.items.ravel()

    def select_cells(mask: Array) -> RaggedArray:
        return RaggedArray(cells.sizes[mask], items[expand_ranges(starts[mask], cells.sizes[mask])])

    return select_cells(is_polygon), select_cells(is_strip)


def from_offsets(offsets: Array, connectivity: Array) -> RaggedArray:
    """Return the cells connectivity[offsets[i] : offsets[i + 1]].

    Raises:
        ShapeError: If `offsets` does not rise from 0 to the length of `connectivity`.
    """
    size = len(connectivity)
    if len(offsets) < 2 and not size:
        return NO_POLYGONS
    if not (len(offsets) and offsets[0] == 0 and offsets[-1] == size and (offsets[1:] >= offsets[:-1]).all()):
        raise ShapeError(f"its cell offsets must rise from 0 to the connectivity length, {size:,}")
    return RaggedArray(np.diff(offsets.astype(np.int64)), connectivity)


def assemble_shape(
    points: Array, polygons: RaggedArray, strips: RaggedArray, colours: Array | None, normals: Array | None
) -> Shape:
    """Return a shape with the triangles of `polygons` and then of `strips`. The arrays are (n, 3)."""
    vertices = Shape(points).vertices
    faces = np.concatenate([triangulate(vertices, polygons), triangulate_strips(strips, len(vertices))])
    return make_shape(vertices, faces, colours, normals)
