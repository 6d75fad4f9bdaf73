"""The lines of a text file as rows of numbers, with errors that name the line."""

import codecs
import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ...errors import ShapeError
from ...ops.core.arrays import Array

_LINE = re.compile(rb"[^\r\n]{0,4096}")


def find_text_start(data: bytes) -> int:
    """Return the byte offset after any UTF-8 byte-order mark. Raises ShapeError for binary or UTF-16 data."""
    if b"\0" in data[:64]:
        raise ShapeError("this is not UTF-8 or ASCII text; if it is UTF-16, save it again as UTF-8")
    return len(codecs.BOM_UTF8) if data.startswith(codecs.BOM_UTF8) else 0


@dataclass(frozen=True)
class TextRows:
    """A selection of r non-blank lines of a text file. Indexing selects rows.

    Attributes:
        data: The text that was scanned.
        values: Every token of `data` as a float64, or NaN if it is not a number.
        starts: (r,) index in `values` of each row's first token.
        ends: (r,) index in `values` after each row's last token.
        offsets: (r,) byte offset of each row.
        normal_indices: Like `values`, the c of each OBJ token a/b/c, if requested.
        original: The file's text, if `data` is a normalized copy with the same lines.
    """

    data: bytes
    values: Array
    starts: Array
    ends: Array
    offsets: Array
    normal_indices: Array
    original: bytes | None = None

    @classmethod
    def from_bytes(cls, data: bytes, start: int | None = None, *, split_slashes: bool = False) -> Self:
        """Scan `data` from byte offset `start`, by default the start of the text. See `scan_numbers`."""
        from .numbers import scan_numbers

        start = find_text_start(data) if start is None else start
        values, starts, offsets, normal_indices = scan_numbers(data, start, split_slashes)
        return cls(data, values, starts[:-1], starts[1:], offsets, normal_indices)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: slice | Array) -> Self:
        return replace(self, starts=self.starts[rows], ends=self.ends[rows], offsets=self.offsets[rows])

    @cached_property
    def widths(self) -> Array:
        """(r,) number of tokens in each row."""
        widths: Array = self.ends - self.starts
        return widths

    def get_letters(self, index: int) -> Array:
        """Return (r,) lower-case bytes at `index` in each row. Any whitespace becomes a space."""
        text = np.frombuffer(self.data, np.uint8)
        letters: Array = np.maximum(text.take(self.offsets + index, mode="clip"), 32) | 32
        return letters

    def get_line_number(self, row: int) -> int:
        """Return the 1-based line number of a row."""
        preceding = self.data[: self.offsets[row]]
        return 1 + (preceding.count(b"\n") or preceding.count(b"\r"))

    def get_text(self, row: int) -> bytes:
        """Return a row as it is written in the file."""
        if self.original is not None:
            return self.original.splitlines()[self.get_line_number(row) - 1].strip()
        match = _LINE.match(self.data, self.offsets[row])
        return match[0].rstrip() if match else b""

    def make_error(self, row: int | np.integer, message: str) -> ShapeError:
        """Return an error with `message` and the row's line number and text."""
        excerpt = self.get_text(int(row))[:60].decode(errors="replace")
        return ShapeError(f"line {self.get_line_number(int(row))}: {message}, in {excerpt!r}")

    def make_token_error(self, index: int | np.integer, message: str) -> ShapeError:
        """Like `make_error`, for the row that contains `values[index]`."""
        return self.make_error(np.searchsorted(self.starts, index, side="right") - 1, message)

    def reject_rows(self, is_invalid: Array, message: str) -> None:
        """Raise ShapeError for the first row that the (r,) mask `is_invalid` selects, if any."""
        if is_invalid.any():
            raise self.make_error(np.argmax(is_invalid), message)

    def get_columns(self, start: int, count: int) -> Array:
        """Return (r, count) values from column `start`. Raises ShapeError if a row is too short."""
        if not len(self):
            return np.empty((0, count))
        end = start + count
        if (min_width := self.widths.min()) < end:
            raise self.make_error(np.argmax(self.widths < end), "there are too few values")
        if self.ends[-1] - self.starts[0] == min_width * len(self):
            return self.values[self.starts[0] : self.ends[-1]].reshape(len(self), -1)[:, start:end]
        windows: Array = np.lib.stride_tricks.sliding_window_view(self.values, count)[self.starts + start]
        return windows

    def require_finite(self, columns: Array) -> Array:
        """Return (r, k) `columns` as a contiguous array. Raises ShapeError if a value is not finite."""
        columns = np.ascontiguousarray(columns)
        if not (is_finite := np.isfinite(columns)).all():
            message = "a value is missing, NaN, infinite or not a plain number such as -1234.5"
            raise self.make_error(np.argmin(is_finite.all(axis=1)), message)
        return columns
