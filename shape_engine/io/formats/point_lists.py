"""XYZ, PTS and CSV, with one point per line."""

import re

import numpy as np

from ...errors import ShapeError
from ...ops.core.arrays import Array
from ...ops.core.shape import Shape
from ..parsing.attributes import find_named_attributes, infer_attributes, make_shape
from ..parsing.dialects import Dialect, detect_dialect, is_number
from ..parsing.errors import NO_VERTICES
from ..parsing.tables import get_numeric_columns, scan_table
from ..parsing.text import TextRows
from ..sources.files import SourceFile
from .reader_input import ReaderInput

_POSITION_NAMES = (
    "x y z",
    "points:0 points:1 points:2",
    "easting northing elevation",
    "easting northing height",
    "0 1 2",
    *(f"{prefix}_x {prefix}_y {prefix}_z" for prefix in ("pos", "position", "point")),
    *(f"x_{suffix} y_{suffix} z_{suffix}" for suffix in ("m", "cm", "mm", "coord", "coordinate")),
)


def is_point_list(file: SourceFile) -> bool:
    """Return whether a CSV file starts like a list of points, and not like metadata or a camera matrix."""
    head = file.read(4096)
    try:
        dialect = detect_dialect(head)
    except ShapeError:
        return False
    if len(dialect.header) >= 3:
        return bool(_find_position_names(_get_column_names(dialect)))
    numbers = re.findall(rb"[-+.\deE]+", head[dialect.start :])
    is_camera = len(numbers) == 9 and all(re.fullmatch(rb"0(\.0*)?(e\+0+)?", numbers[i]) for i in (3, 6, 7))
    return sum(map(is_number, dialect.first_row)) >= 3 and not is_camera


def read_points(source: ReaderInput) -> Shape:
    """Read a point cloud. Columns are identified by the header, or else by their order and values."""
    dialect = detect_dialect(source.data)
    rows = _select_point_rows(scan_table(source.data, dialect))
    names = _get_column_names(dialect)
    if position_names := _find_position_names(names):
        return _read_named_columns(rows, names, position_names, dialect.delimiter)
    values = get_numeric_columns(rows)
    if values.shape[1] < 3:
        raise rows.make_error(0, f"a point has {values.shape[1]} numbers; expected x, y and z")
    if ambiguity := _find_ambiguity(values, rows, names):
        raise ShapeError(f"{ambiguity}; add a header line that names x, y and z")
    return make_shape(rows.require_finite(values[:, :3]), None, *infer_attributes(values[:, 3:]))


def _get_column_names(dialect: Dialect) -> list[str]:
    return [re.sub(r"[\s.]+", "_", re.sub(r"[(\[].*", "", cell).strip()) for cell in dialect.header]


def _find_position_names(names: list[str]) -> list[str] | None:
    return next((triple for triple in map(str.split, _POSITION_NAMES) if set(triple) <= set(names)), None)


def _select_point_rows(rows: TextRows) -> TextRows:
    """Drop the rows that are not points, which some PTS variants have."""
    if not len(rows):
        raise ShapeError(NO_VERTICES)
    if np.isnan(rows.values[0]):
        # Hoppe's format prefixes points with p, and colours and other records with other letters.
        is_point = (rows.get_letters(0) == ord("p")) & (rows.get_letters(1) == ord(" "))
        return rows[is_point] if is_point.any() else rows
    if rows.widths[0] > 1 or len(rows) == 1:
        return rows
    # Leica's format has a line with the point count before each scan.
    count_rows = np.flatnonzero(rows.widths == 1)
    counts = np.diff(count_rows, append=len(rows)) - 1
    if (is_wrong := rows.values[rows.starts[count_rows]] != counts).any():
        message = f"{counts[is_wrong][0]:,} points follow, which is not the number declared"
        raise rows.make_error(count_rows[is_wrong][0], message)
    if len(count_rows) == len(rows):
        raise ShapeError(NO_VERTICES)
    return rows[1:] if len(count_rows) == 1 else rows[rows.widths > 1]


def _read_named_columns(rows: TextRows, names: list[str], position_names: list[str], delimiter: str) -> Shape:
    # A delimited row may omit trailing cells. With whitespace, any cell could be the missing one.
    is_invalid = rows.widths != len(names) if delimiter == " " else rows.widths > len(names)
    rows.reject_rows(is_invalid, f"the header names {len(names)} columns")
    if duplicates := [name for name in position_names if names.count(name) > 1]:
        raise ShapeError(f"there are two columns named {duplicates[0]!r}")
    width = max(max(map(names.index, position_names)) + 1, int(rows.widths.min()))
    columns = dict(zip(names, rows.get_columns(0, width).T, strict=False))
    points = rows.require_finite(np.stack([columns[name] for name in position_names], axis=1))
    return make_shape(points, None, *find_named_attributes(columns))


def _find_ambiguity(values: Array, rows: TextRows, names: list[str]) -> str | None:
    """Return a reason why the first three columns might not be x, y and z, if there is one."""
    count, width = values.shape
    if width > 3 and count > 3 and values[0, 0] in (0, 1) and (np.diff(values[:, 0]) == 1).all():
        return "the first column seems to be a row index"
    if width > 3 and len(names) == rows.widths[0] and names[0] in ("id", "index", "no", ""):
        return f"cannot determine which of the columns {', '.join(names[:8])} are coordinates"
    if np.array_equal(values[0], range(width)) and b"." not in rows.get_text(0) and (values[1:2] % 1).any():
        return f"line {rows.get_line_number(0)} may be a point or a header of column indices"
    return None
