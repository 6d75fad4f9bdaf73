"""Geomview's OFF."""

import re
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from ...errors import ShapeError
from ...ops.core.arrays import Array
from ...ops.core.shape import Shape
from ..parsing.attributes import make_shape
from ..parsing.errors import NO_VERTICES, make_truncation_error
from ..parsing.polygons import NO_POLYGONS, RaggedArray, expand_ranges, triangulate
from ..parsing.record_offsets import locate_faces
from ..parsing.records import Field, read_records
from ..parsing.text import TextRows
from .reader_input import ReaderInput

_KEYWORD = re.compile(
    rb"(?:\xef\xbb\xbf)?(?:\s|#[^\r\n]*+)*+(?P<texture>ST)?(?P<flags>(?:C|N(?!OFF))?N?C?)(?P<dimension>4?n?)"
    rb"(?i:OFF)(?P<binary>[ \t]+BINARY[^\n]*\n)?"
)


@dataclass(frozen=True)
class _VertexLayout:
    """The attributes that follow x, y and z, in this order."""

    has_normals: bool
    has_colours: bool
    has_texture: bool

    @property
    def colour_start(self) -> int:
        return 3 + 3 * self.has_normals

    @property
    def width(self) -> int:
        return self.colour_start + 4 * self.has_colours + 2 * self.has_texture


def read_off(source: ReaderInput) -> Shape:
    """Read text or binary OFF, with any normals and colours. The keyword is optional."""
    data = source.data
    keyword = _KEYWORD.match(data)
    if keyword and keyword["dimension"]:
        raise ShapeError("only three-dimensional OFF is supported, not 4OFF or nOFF")
    flags = keyword["flags"] if keyword else b""
    layout = _VertexLayout(b"N" in flags, b"C" in flags, bool(keyword and keyword["texture"]))
    if keyword and keyword["binary"]:
        table, polygons = _read_binary(data, keyword.end(), layout)
    else:
        table, polygons = _read_text(TextRows.from_bytes(data, keyword.end() if keyword else None), layout)
    vertices = np.ascontiguousarray(table[:, :3], np.float64)
    channels = table[:, layout.colour_start : table.shape[1] - 2 * layout.has_texture]
    colours = channels[:, :3] if layout.has_colours and channels.shape[1] >= 3 else None
    normals = table[:, 3:6] if layout.has_normals else None
    return make_shape(vertices, triangulate(vertices, polygons), colours, normals)


def _read_text(rows: TextRows, layout: _VertexLayout) -> tuple[Array, RaggedArray]:
    counts = rows.values[: min(rows.widths[0], 3)] if len(rows) else np.empty(0)
    if len(counts) < 2 or not ((counts >= 0) & (counts < 2**62) & (counts == np.round(counts))).all():
        message = "an OFF file must begin with its numbers of vertices and faces"
        raise rows.make_error(0, message) if len(rows) else ShapeError(message)
    vertex_count, face_count = int(counts[0]), int(counts[1])
    if not vertex_count:
        raise ShapeError(NO_VERTICES)
    if 3 * vertex_count + face_count > len(rows.values):
        raise make_truncation_error(vertex_count, f"vertices and {face_count:,} faces")
    lines = rows[1 : 1 + vertex_count]
    # Many short lines mean that vertices span lines; a few are errors.
    is_wrapped = np.count_nonzero(lines.widths < layout.colour_start) * 3 > len(lines) + 3
    if len(rows) > vertex_count + face_count and rows.widths[0] <= 3 and not is_wrapped:
        lines.require_finite(lines.get_columns(0, layout.colour_start))
        # Writers differ in the number of colour channels, so those lines may have any width.
        if not layout.has_colours:
            message = f"expected {lines.widths[0]} values, as for the first of the {vertex_count:,} vertices"
            lines.reject_rows(lines.widths != lines.widths[0], message)
        table, end = lines.get_columns(0, int(lines.widths.min())), int(lines.ends[-1])
    else:
        end = len(counts) + vertex_count * layout.width
        if end > len(rows.values):
            raise make_truncation_error(vertex_count, "vertices")
        table = rows.values[len(counts) : end].reshape(vertex_count, -1)
    return table, _read_text_faces(rows, end, face_count, int(counts[2]) if len(counts) == 3 else 0)


def _read_text_faces(rows: TextRows, start: int, count: int, edge_count: int) -> RaggedArray:
    values = rows.values
    lines = rows[int(np.searchsorted(rows.starts, start)) :]
    if len(lines) == count > 0 and lines.starts[0] == start and (values[lines.starts] == 3).all():
        return RaggedArray(np.broadcast_to(3, count), lines.get_columns(1, 3))
    starts = np.empty(count, np.int64)
    # First assume that a colour may follow a face on its line, and then that faces may share a line.
    end = locate_faces(values, rows.ends, start, starts, True)
    if end < 0 and locate_faces(values, rows.ends, start, starts, False) != len(values):
        raise ShapeError(f"{make_truncation_error(count, 'faces')}, or the corner count of a face is wrong")
    if 0 <= end < len(values):
        edges = rows[int(np.searchsorted(rows.ends, end, side="right")) :]
        if len(edges) != edge_count or (edges.widths != 2).any():
            raise rows.make_token_error(end, f"the file has more than the {count:,} faces declared")
    sizes = values[starts].astype(np.int64)
    if (is_fractional := sizes != values[starts]).any():
        raise rows.make_token_error(starts[is_fractional][0], "a face must begin with its corner count")
    return RaggedArray(sizes, values[expand_ranges(starts + 1, sizes)])


def _read_binary(data: bytes, start: int, layout: _VertexLayout) -> tuple[Array, RaggedArray]:
    """Geomview writes big-endian with a colour list after each face; others write little-endian without."""
    if len(data) < start + 12:
        raise ShapeError("the header is truncated")
    for byte_order in "><":
        uint32, float32 = np.dtype(f"{byte_order}u4"), np.dtype(f"{byte_order}f4")
        vertex_count, face_count = np.frombuffer(data, uint32, 2, start).tolist()
        faces_start = start + 12 + 4 * layout.width * vertex_count
        if faces_start > len(data):
            continue
        table: Array = np.ndarray((vertex_count, layout.width), float32, data, start + 12)
        corners, colour = Field("corners", uint32, uint32), Field("colour", float32, uint32)
        for fields in ([corners], [corners, colour]):
            with suppress(ShapeError):
                faces = read_records(np.frombuffer(data, np.uint8), faces_start, face_count, fields, "faces")
                if not data[faces.end :].strip():
                    return table, faces.lists.get("corners", NO_POLYGONS)
    raise ShapeError("the file is corrupt or truncated: its length does not match the counts in its header")
