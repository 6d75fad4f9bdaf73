"""Detection of a numeric table's first row, delimiter and header."""

import csv
import re
from dataclasses import dataclass
from itertools import islice

from ...errors import ShapeError
from .text import find_text_start

NO_ROWS = "there are no rows of numbers"
_LINES = re.compile(rb"([^\r\n]{0,4096})[^\r\n]*(?:\r\n?|\n|$)")
_NUMBER = re.compile(r"[-+]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d+)?")
# Missing or malformed numbers. A line that starts with one is an invalid row, not a header.
_INVALID_NUMBER = re.compile(r"(?i)[-+]?(?:nan|inf|#?n/?a|null|none|#[a-z/0]+[!?]|\u2212?[\d.,]++\W*|-)")
_XYZ = re.compile(r"(?i)(?=.*\bx\b)(?=.*\by\b)(?=.*\bz\b)")
_MAX_PREAMBLE_LINES = 1000


@dataclass(frozen=True)
class Dialect:
    """The layout of a table.

    Attributes:
        start: The byte offset of the first row of numbers.
        delimiter: One of , ; | and tab, or a space for any run of whitespace.
        header: The lower-case cells of the line above that row, which may be only a title.
        first_row: The cells of that row.
    """

    start: int
    delimiter: str
    header: list[str]
    first_row: list[str]


def is_number(cell: str) -> bool:
    """Return whether `cell` is a decimal number, with a decimal point or comma."""
    return bool(_NUMBER.fullmatch(cell))


def split_cells(line: str, delimiter: str) -> list[str]:
    """Split a line into unquoted cells, dropping trailing empty ones."""
    if delimiter == " ":
        # A unit in brackets belongs to the column name before it.
        return [cell.strip('"') for cell in re.findall(r'"[^"]*"|\S+(?: [(\[][^\s)\]]*[)\]])?', line)]
    cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def detect_dialect(data: bytes) -> Dialect:
    """Detect the layout of the table in `data`, which may be only the start of a file.

    Raises:
        ShapeError: If `data` is not text, or its first 1000 lines contain no row of numbers.
    """
    previous, previous_start = "", 0
    for match in islice(_LINES.finditer(data, find_text_start(data)), _MAX_PREAMBLE_LINES):
        line = match[1].decode(errors="replace")
        content = line if _INVALID_NUMBER.match(line.strip()) else line.partition("#")[0]
        delimiter = _detect_delimiter(content)
        cells = split_cells(content, delimiter)
        if _is_data_row(cells):
            # If the header has as many tabs, they delimit cells that may be empty.
            if delimiter == " " and previous.count("\t") == line.count("\t") > 0:
                delimiter = "\t"
            header = split_cells(previous.lstrip("#/ ").lower(), delimiter)
            if not previous.startswith("#") and _is_malformed_row(header, cells):
                return Dialect(previous_start, delimiter, [], cells)
            return Dialect(match.start(), delimiter, header, cells)
        # A comment is the header only if no other line is, and a row of units never replaces x, y and z.
        is_candidate = cells or (line.strip(" \t,;|") and (not previous or previous.startswith("#")))
        is_units_row = _XYZ.match(previous) and not _XYZ.match(line) and not any(map(is_number, cells))
        if is_candidate and not is_units_row:
            previous, previous_start = line.strip(" "), match.start()
    raise ShapeError(NO_ROWS)


def _detect_delimiter(line: str) -> str:
    unquoted = re.sub(r'"[^"]*"', "0", line)
    for delimiter in ";|":
        if delimiter in unquoted:
            return delimiter
    # In `1,5 2,5 3,5` the commas are decimal separators.
    tokens = unquoted.split()
    has_decimal_commas = sum(map(is_number, tokens)) >= 2 and not any(token.endswith(",") for token in tokens)
    return "," if "," in unquoted and not has_decimal_commas else " "


def _is_data_row(cells: list[str]) -> bool:
    values = [cell for cell in cells if cell]
    if not values or _is_pandas_header(cells):
        return False
    starts_with_number = is_number(values[0]) or bool(_INVALID_NUMBER.fullmatch(values[0]))
    return starts_with_number or sum(map(is_number, values)) >= 3


def _is_malformed_row(header: list[str], first_row: list[str]) -> bool:
    """Return whether `header` is so similar to `first_row` that skipping it would lose data."""
    if header == [""]:
        return len(first_row) == 1
    is_similar = abs(len(header) - len(first_row)) <= 1 and 2 * sum(map(is_number, header)) >= len(first_row)
    return is_similar and not _is_pandas_header(header) and not any(c.endswith((":", "=")) for c in header)


def _is_pandas_header(cells: list[str]) -> bool:
    """pandas writes an empty name for its index column, and numbers for unnamed columns."""
    return cells == ["", *map(str, range(max(len(cells) - 1, 3)))]
