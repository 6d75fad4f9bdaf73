"""Source files in zip and tar archives. A member's name is never used as a path on disk."""

import bz2
import gzip
import lzma
import os
import posixpath
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory
from typing import Any

from ...errors import ShapeError
from ..limits import MAX_ARCHIVE_MEMBERS, check_expansion
from ..parsing.errors import convert_errors
from .file_systems import ListedFileSystem
from .files import DiskFile, SourceFile, prefix_errors
from .s3 import S3File

_ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
_OPENERS: dict[bytes, Callable[[Path], Any]] = {
    b"\x1f\x8b\x08": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7z": lzma.open,
}
_PARSE_ERRORS = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, ValueError)


def is_archive(path: str) -> bool:
    """Return whether `path` has the extension of a zip or tar archive."""
    return path.lower().endswith(_ARCHIVE_SUFFIXES)


def open_archive(file: SourceFile) -> ListedFileSystem:
    """List the members of an archive on disk or on S3.

    Raises:
        ShapeError: If it is corrupt, unsupported or over a limit, or a member's path is outside it.
    """
    with prefix_errors(file.display_path), convert_archive_errors():
        local = _download_archive(file) if isinstance(file, S3File) else file
        assert isinstance(local, DiskFile)
        members = _list_zip(local) if file.extension == ".zip" else _list_tar(local, file.version_token)
        return ListedFileSystem(members)


@contextmanager
def convert_archive_errors() -> Iterator[None]:
    """Raise the errors of zipfile, tarfile and their decompressors as ShapeError."""
    with (
        convert_errors("the archive is corrupt or truncated", *_PARSE_ERRORS),
        convert_errors("this type of archive is not supported; extract it first", NotImplementedError),
    ):
        yield


def _normalize_member_path(name: str) -> str:
    path = posixpath.normpath(name.replace("\\", "/").lstrip("/"))
    if path.split("/")[0] == "..":
        raise ShapeError(f"the member {name!r} points outside the archive")
    return path


@dataclass(frozen=True)
class _ZipMember(SourceFile):
    archive: DiskFile
    index: int

    def _fetch(self, count: int) -> bytes:
        with convert_archive_errors():
            self.archive.check_unchanged()
            archive = _open_zip(self.archive, os.getpid())
            return read_zip_member(archive, archive.infolist()[self.index], count)


def read_zip_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo, count: int) -> bytes:
    """Return the first `count` bytes of a stored or deflated member. Call in `convert_archive_errors`."""
    if member.flag_bits & 1:
        raise ShapeError("it is encrypted; extract the archive first")
    # zipfile does not bound the output of its other decompressors.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise NotImplementedError(f"compression method {member.compress_type}; expected Deflate")
    with archive.open(member) as stream:
        return stream.read(count)


@lru_cache(maxsize=4)
def _open_zip(file: DiskFile, process_id: int) -> zipfile.ZipFile:
    """Cached because opening reads the whole listing, and per process because a fork shares the offset."""
    return zipfile.ZipFile(file.path)


def _list_zip(file: DiskFile) -> Iterator[tuple[str, SourceFile]]:
    members = _open_zip(file, os.getpid()).infolist()
    _check_member_count(len(members))
    check_expansion(file.size, sum(member.file_size for member in members))
    checksums: dict[str, int] = {}
    for index, member in enumerate(members):
        if member.filename.endswith(("/", "\\")):
            continue
        check_expansion(member.compress_size, member.file_size)
        path, size = _normalize_member_path(member.filename), member.file_size
        if checksums.setdefault(path, member.CRC) != member.CRC:
            raise ShapeError(f"it contains two different files named {path!r}")
        yield path, _ZipMember(f"{file.display_path}/{path}", size, f"{size}:{member.CRC:08x}", file, index)


@dataclass(frozen=True)
class _TarMember(SourceFile):
    """A byte range of an uncompressed tar file."""

    archive: DiskFile
    offset: int

    def _fetch(self, count: int) -> bytes:
        return self.archive.read_range(self.offset, count)


class _BrokenLink(SourceFile):
    def _fetch(self, count: int) -> bytes:
        raise ShapeError("it is a link whose target is not a file in the archive")


def _list_tar(file: DiskFile, token: str) -> Iterator[tuple[str, SourceFile]]:
    tar = _decompress_tar(file)
    files: dict[str, _TarMember] = {}
    links: dict[str, str] = {}
    with tarfile.open(tar.path, "r:") as archive:
        for count, member in enumerate(archive, 1):
            _check_member_count(count)
            path, start = _normalize_member_path(member.name), member.offset_data
            if member.issparse():
                raise NotImplementedError(f"{path!r} is a sparse file")
            if member.isfile():
                # As in extraction, a later member replaces an earlier one of the same name.
                files[path] = _TarMember(
                    f"{file.display_path}/{path}", member.size, f"{token}@{start}", tar, start
                )
            elif member.islnk() or member.issym():
                directory = posixpath.dirname(path) if member.issym() else ""
                links[path] = posixpath.normpath(posixpath.join(directory, member.linkname))
        # tarfile treats a corrupt or missing header as the end, but a valid archive ends with a zero block.
        if tar.read_range(archive.offset, tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError("it has no end-of-archive marker")
    yield from files.items()
    for path, target in links.items():
        display_path = f"{file.display_path}/{path}"
        yield (
            path,
            replace(files[target], display_path=display_path)
            if target in files
            else _BrokenLink(display_path, 1, token),
        )


def _check_member_count(count: int) -> None:
    if count > MAX_ARCHIVE_MEMBERS:
        raise ShapeError(f"it exceeds the limit of {MAX_ARCHIVE_MEMBERS:,} members")


@cache
def _get_temporary_directory() -> TemporaryDirectory[str]:
    """Return a private directory that is deleted at exit. Windows cannot delete files that are still open."""
    return TemporaryDirectory(prefix="shape-engine-", ignore_cleanup_errors=True)


@contextmanager
def _create_temporary_file() -> Iterator[Any]:
    target = NamedTemporaryFile(dir=_get_temporary_directory().name, delete=False)  # noqa: SIM115
    try:
        with target:
            yield target
    except BaseException:
        # After closing, because Windows cannot delete an open file.
        Path(target.name).unlink()
        raise


@cache
def _download_archive(file: S3File) -> DiskFile:
    with _create_temporary_file() as target:
        file.download(target)
    return replace(DiskFile.from_path(target.name), display_path=file.display_path)


@cache
def _decompress_tar(file: DiskFile) -> DiskFile:
    """A compressed tar is not seekable, so it is decompressed once, into one temporary file."""
    if (opener := _OPENERS.get(file.read(3))) is None:
        return file
    with _create_temporary_file() as target, opener(file.path) as stream:
        while block := stream.read(2**20):
            check_expansion(file.size, target.tell() + len(block))
            target.write(block)
    return replace(DiskFile.from_path(target.name), display_path=file.display_path)
