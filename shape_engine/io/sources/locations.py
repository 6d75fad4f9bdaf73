"""Parsing of local paths and s3:// URLs."""

import os
import re
from pathlib import Path

from ...errors import ShapeError, UsageError
from .file_systems import DiskFileSystem, FileSystem
from .files import SourceFile
from .s3 import SCHEME, S3FileSystem

type Location = str | os.PathLike[str]


def parse_location(location: Location, file_systems: dict[str, FileSystem]) -> tuple[FileSystem, str]:
    """Return the file system of `location`, and its /-separated path there.

    Args:
        location: A local path or an s3:// URL.
        file_systems: A cache that this updates, so that locations share their directory listings.

    Raises:
        UsageError: If `location` is empty, or a URL with another scheme.
    """
    text = os.fspath(location)
    if text.startswith(SCHEME):
        bucket, _, key = text.removeprefix(SCHEME).partition("/")
        return file_systems.setdefault(SCHEME + bucket, S3FileSystem(bucket)), key.rstrip("/")
    if re.match(r"\w{2,}://", text):
        raise UsageError(f"{text}: only s3:// URLs are supported; download it first")
    if not text:
        raise UsageError("a source is an empty string; expected a path or an s3:// URL")
    path = Path(os.path.expanduser(text))  # noqa: PTH111
    # On Windows, C:name is relative to the drive's working directory, but C:/name is not.
    return file_systems.setdefault("", DiskFileSystem()), (path.absolute() if path.drive else path).as_posix()


def locate_file(location: Location) -> tuple[FileSystem, str]:
    """Like `parse_location`, for one file. Raises ShapeError if it is a missing S3 object."""
    file_system, path = parse_location(location, {})
    if isinstance(file_system, S3FileSystem) and not file_system.has_object(path):
        raise ShapeError(f"{location}: no such object")
    return file_system, path


def open_file(location: Location) -> SourceFile:
    """Return the file at a local path or an s3:// URL. Raises ShapeError if there is none."""
    file_system, path = locate_file(location)
    return file_system.get_file(path)
