"""Numeric tables in the dialects that people and spreadsheets write."""

import csv
import re
from dataclasses import dataclass, replace

import numpy as np

from ...errors import ShapeError
from ...ops.core.arrays import Array
from .dialects import NO_ROWS, Dialect, detect_dialect, split_cells
from .errors import convert_errors
from .text import TextRows

_SPREADSHEET_ERROR = re.compile(rb"#(?=N/A|[A-Z/0]+[!?])")


@dataclass(frozen=True)
class Table:
    """A rectangular table.

    Attributes:
        rows: The source lines, for error messages.
        values: (row count, column count) finite float64 values.
    """

    rows: TextRows
    values: Array

    def to_integers(self) -> Array:
        """Return `values` as int64. Raises ShapeError if one is fractional, or 2^31 or more in magnitude."""
        if (is_invalid := (self.values != np.round(self.values)) | (np.abs(self.values) >= 2**31)).any():
            self.rows.reject_rows(is_invalid.any(axis=1), "expected a whole number below 2^31")
        return self.values.astype(np.int64)


def read_table(data: bytes) -> Table:
    """Read the numbers of a text table, skipping any title and header.

    Raises:
        ShapeError: If there are no rows, their lengths differ, or a value is not a finite number.
    """
    rows = scan_table(data, detect_dialect(data))
    if not len(rows):
        raise ShapeError(NO_ROWS)
    return Table(rows, rows.require_finite(get_numeric_columns(rows)))


def scan_table(data: bytes, dialect: Dialect) -> TextRows:
    """Scan the rows from `dialect.start`, with one value per cell: NaN if it is empty or not a number."""
    body, delimiter = data[dialect.start :], dialect.delimiter.encode()
    if b"#" in body:
        body = _SPREADSHEET_ERROR.sub(b"?", body)
    if delimiter != b" ":
        body = _replace_delimiters(body, delimiter)
    elif b'"' in body:
        body = body.replace(b'""', b"?").replace(b'"', b" ")
    if b"," in body and _has_decimal_commas(body):
        body = body.replace(b",", b".")
    return replace(TextRows.from_bytes(data[: dialect.start] + body, dialect.start), original=data)


def get_numeric_columns(rows: TextRows) -> Array:
    """Return the (row count, k) values, without the columns that are entirely empty or text.

    Raises:
        ShapeError: If the rows differ in length.
    """
    width = int(rows.widths[0])
    rows.reject_rows(rows.widths != width, f"expected {width} values, as on line {rows.get_line_number(0)}")
    values = rows.get_columns(0, width)
    if np.isnan(values[0]).any() and len(rows) > 1:
        is_numeric = ~np.isnan(values).all(axis=0)
        return values[:, is_numeric] if is_numeric.any() else values
    return values


def _has_decimal_commas(body: bytes) -> bool:
    """Return False if commas or points could be thousands separators; such cells then scan as NaN."""
    is_unambiguous = re.search(rb",(?!\d{3}(?!\d))|(?<!\d)0,|\d{4},", body)
    return bool(is_unambiguous) and not re.search(rb"\d\.\d", body)


def _replace_delimiters(body: bytes, delimiter: bytes) -> bytes:
    """Rewrite each cell as one space-delimited token."""
    if b" " in body:
        body = body.replace(delimiter + b" ", delimiter)
    text = np.frombuffer(b"\n" + body, np.uint8)
    is_delimiter = text == delimiter[0]
    has_empty_cells = (is_delimiter[1:] & (is_delimiter[:-1] | (text[:-1] < ord(" ")))).any()
    if not (has_empty_cells or b'"' in body or b" " in body):
        return body.replace(delimiter, b" ")
    lines = (line.decode("latin-1").partition(" #")[0] for line in body.splitlines())
    with convert_errors("cannot split a line into cells", csv.Error):
        rows = [split_cells(line, delimiter.decode()) for line in lines]
    token_lines = (" ".join("_".join(cell.split()) or "?" for cell in row) for row in rows)
    return "\n".join(token_lines).encode("latin-1")
