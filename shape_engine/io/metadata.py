"""Metadata tables with one row per shape."""

import csv
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence

from ..errors import ShapeError, suggest
from .formats.registry import FORMATS
from .sources.files import prefix_errors
from .sources.locations import Location, open_file
from .split_ranges import normalize_split_name

# In order of preference.
_NAME_COLUMNS = ("name", "file", "filename", "file name", "file_name", "path", "shape")


def read_metadata(path: Location, names: Sequence[str]) -> dict[str, dict[str, str]]:
    """Read a UTF-8 CSV table with a name column.

    Args:
        path: A local file or an s3:// URL.
        names: The names of the shapes. Every shape must have one row, and every row must name a shape.

    Returns:
        For each of `names`, the other non-empty cells of its row, by lower-case column name.

    Raises:
        ShapeError: If the table is malformed, or its rows do not match `names`.
    """
    file = open_file(path)
    with prefix_errors(file.display_path):
        try:
            text = file.read().decode("utf-8-sig")
        except UnicodeDecodeError:
            raise ShapeError("this is not UTF-8 text; save the table as CSV UTF-8") from None
        name_index = _NameIndex(names)
        table: dict[str, dict[str, str]] = {}
        line_numbers: dict[str, int] = {}
        for line_number, name_cell, cells in _iter_rows(text):
            with prefix_errors(f"line {line_number}"):
                name = name_index.resolve(name_cell)
                if "split" in cells:
                    cells["split"] = normalize_split_name(cells["split"], ShapeError)
                if table.setdefault(name, cells) != cells:
                    raise ShapeError(f"{name!r} already has a different row, on line {line_numbers[name]}")
                line_numbers.setdefault(name, line_number)
        if missing := [name for name in names if name not in table]:
            raise ShapeError(f"there is no row for the shape {missing[0]!r} ({len(missing)} in total)")
    return {name: table[name] for name in names}


def _iter_rows(text: str) -> Iterator[tuple[int, str, dict[str, str]]]:
    """Yield each row's line number, name cell and other cells."""
    lines = re.split(r"(?<=\n)|(?<=\r)(?!\n)", text)
    header_line, delimiter, columns = _find_header(lines)
    if duplicates := [column for column in columns if column and columns.count(column) > 1]:
        raise ShapeError(f"line {header_line}: there are two columns named {duplicates[0]!r}")
    name_column = next(column for column in _NAME_COLUMNS if column in columns)
    reader = csv.reader(lines[header_line:], delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            line_number, cells = header_line + reader.line_num, [cell.strip() for cell in row]
            if not any(cells) or list(map(_to_column_name, cells)) == columns:
                continue
            if any(cells[len(columns) :]):
                raise ShapeError(
                    f"line {line_number} has {len(cells)} cells; expected {len(columns)}. "
                    f"Put quotes around any cell that contains {delimiter!r}"
                )
            record = {column: cell for column, cell in zip(columns, cells, strict=False) if column and cell}
            if name_column not in record:
                raise ShapeError(f"line {line_number} has no {name_column}")
            yield line_number, record.pop(name_column), record
    except csv.Error as error:
        raise ShapeError(f"line {header_line + reader.line_num}: {error}") from error


def _find_header(lines: list[str]) -> tuple[int, str, list[str]]:
    """Return the line number, delimiter and columns of the first line that has a name column."""
    for line_number, line in enumerate(lines[:50], 1):
        candidates = []
        for delimiter in ",;\t|":
            cells = next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True), [])
            if set(columns := list(map(_to_column_name, cells))) & set(_NAME_COLUMNS):
                candidates.append((line_number, delimiter, columns))
        if candidates:
            return max(candidates, key=lambda header: len(header[2]))
    raise ShapeError("there is no header row with a column called 'name'")


def _to_column_name(cell: str) -> str:
    return cell.strip().lstrip("#").strip().lower()


class _NameIndex:
    """Resolves a cell, which may add an extension and add or omit leading directories, to a shape's name."""

    def __init__(self, names: Sequence[str]) -> None:
        # macOS stores file names in decomposed form (NFD), and tables are usually composed (NFC).
        self._names = {unicodedata.normalize("NFC", name): name for name in names}
        self._names_by_suffix: dict[str, list[str]] = defaultdict(list)
        for name in names:
            for suffix in _list_path_suffixes(unicodedata.normalize("NFC", name)):
                self._names_by_suffix[suffix].append(name)

    def resolve(self, cell: str) -> str:
        path = posixpath.normpath(unicodedata.normalize("NFC", cell).replace("\\", "/"))
        stem, extension = posixpath.splitext(path)
        variants = [path, stem] if extension.lower() in FORMATS else [path]
        for variant in variants:
            if suffixes := [suffix for suffix in _list_path_suffixes(variant) if suffix in self._names]:
                return self._names[suffixes[0]]
        for variant in variants:
            if len(matches := self._names_by_suffix.get(variant, [])) > 1:
                raise ShapeError(f"{cell!r} could be {matches[0]!r} or {matches[1]!r}; add its directory")
            if matches:
                return matches[0]
        raise ShapeError(f"no shape is named {cell!r}. {suggest(variants[-1], self._names)}")


def _list_path_suffixes(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]
