"""Picklable handles to one file, on any storage."""

import os
import posixpath
import stat
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from io import BufferedReader
from pathlib import Path
from typing import Self

import numpy as np

from ...errors import ShapeError
from ...ops.core.arrays import Array
from ..limits import check_file_size

FILE_CHANGED = "the file changed after it was listed; try again when it is completely written"


@contextmanager
def prefix_errors(display_path: str) -> Iterator[None]:
    """Raise any ShapeError or OSError as a ShapeError whose message starts with `display_path`, once."""
    try:
        yield
    except ShapeError as error:
        if str(error).startswith(f"{display_path}: "):
            raise
        raise ShapeError(f"{display_path}: {error}") from error
    except OSError as error:
        raise ShapeError(f"{display_path}: {error.strerror or error}") from error


def get_extension(path: str) -> str:
    """Return the lower-case extension of a /-separated path, with its dot, or ""."""
    return posixpath.splitext(path)[1].lower()


@dataclass(frozen=True)
class SourceFile(ABC):
    """One file. Reading it raises ShapeError if it is missing, too large, or changed since it was listed.

    Attributes:
        display_path: Its path in messages, with / separators. It ends with the file name.
        size: Its length in bytes.
        version_token: A version token, which changes whenever the content may have changed.
    """

    display_path: str
    size: int
    version_token: str

    @property
    def extension(self) -> str:
        """The lower-case extension, with its dot."""
        return get_extension(self.display_path)

    def read(self, max_bytes: int | None = None) -> bytes:
        """Return the whole content, or at most its first `max_bytes`."""
        with prefix_errors(self.display_path):
            if max_bytes is not None:
                return self._fetch(min(max_bytes, self.size)) if self.size else b""
            check_file_size(self.size)
            data = self._fetch(self.size) if self.size else b""
            if len(data) != self.size:
                raise ShapeError(f"only {len(data):,} of its {self.size:,} bytes could be read")
            return data

    def read_array(self) -> Array:
        """Return the whole content as uint8."""
        return np.frombuffer(self.read(), np.uint8)

    def to_inline(self) -> "SourceFile":
        """Return a copy that contains its bytes, for a worker without access to this machine's disk."""
        return InlineFile(self.display_path, self.size, self.version_token, self.read())

    @abstractmethod
    def _fetch(self, count: int) -> bytes:
        """Return the first `count` bytes."""


@dataclass(frozen=True)
class InlineFile(SourceFile):
    """A file in memory."""

    data: bytes = field(repr=False)

    @classmethod
    def from_bytes(cls, display_path: str, data: bytes) -> Self:
        """Wrap `data`, with its size and checksum as the version token."""
        return cls(display_path, len(data), f"{len(data)}:{zlib.crc32(data):08x}", data)

    def _fetch(self, count: int) -> bytes:
        return self.data[:count]


@dataclass(frozen=True)
class UnreadableFile(SourceFile):
    """A listed path that is not a readable file, such as a dangling link. Reading it raises `reason`."""

    reason: str

    @classmethod
    def from_error(cls, display_path: str, error: ShapeError) -> Self:
        """Defer `error` until the file is read. The size is 1, because an empty file is never fetched."""
        return cls(display_path, 1, "", str(error))

    def _fetch(self, count: int) -> bytes:
        raise ShapeError(self.reason)


@dataclass(frozen=True)
class DiskFile(SourceFile):
    """A file on disk. `path` is absolute, because a worker may have another working directory."""

    path: Path

    @classmethod
    def from_path(cls, path: str) -> Self:
        """Record the file's current size and version. Raises ShapeError unless it is a regular file."""
        with prefix_errors(path):
            absolute_path = Path(path).absolute()
            status = absolute_path.stat()
            if not stat.S_ISREG(status.st_mode):
                raise ShapeError("this is not a file")
        return cls(path, status.st_size, _make_version_token(status), absolute_path)

    def read_array(self) -> Array:
        """Return the whole content as uint8."""
        # NumPy requests huge pages, which makes a large read several times faster than one into bytes.
        with prefix_errors(self.display_path), self._open() as file:
            check_file_size(self.size)
            array = np.empty(self.size, np.uint8)
            return array[: file.readinto(array.data)]

    def read_range(self, offset: int, count: int) -> bytes:
        """Return up to `count` bytes from byte `offset`."""
        with self._open() as file:
            file.seek(offset)
            return file.read(count)

    def _fetch(self, count: int) -> bytes:
        return self.read_range(0, count)

    def check_unchanged(self) -> None:
        """Raise ShapeError if the file changed, so that new content is not cached under the old token."""
        # Only the size and whole seconds are compared: another machine may see no more of a shared disk.
        if _make_version_token(self.path.stat()).partition(".")[0] != self.version_token.partition(".")[0]:
            raise ShapeError(FILE_CHANGED)

    @contextmanager
    def _open(self) -> Iterator[BufferedReader]:
        with self.path.open("rb") as file:
            yield file
        self.check_unchanged()


def _make_version_token(status: os.stat_result) -> str:
    seconds, nanoseconds = divmod(status.st_mtime_ns, 10**9)
    return f"{status.st_size}:{seconds}.{nanoseconds:09d}:{status.st_ctime_ns}"
