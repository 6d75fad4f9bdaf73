"""One interface to the directories of a disk, an archive or an S3 bucket."""

import os
import posixpath
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType

from ...errors import ShapeError
from .files import DiskFile, SourceFile, UnreadableFile, prefix_errors


def is_ignored_directory(name: str) -> bool:
    """Return whether a directory is a store or contains macOS archive metadata."""
    return name == "__MACOSX" or name.endswith(".store")


def is_ignored(name: str) -> bool:
    """Return whether a name is hidden, an Office lock file or an ignored directory."""
    return name.startswith((".", "~$")) or is_ignored_directory(name)


class FileSystem(ABC):
    """A tree of files. Paths use / on every platform, and "" is the base of relative paths.

    Attributes:
        path_module: Splits and normalizes paths. On a Windows disk, a drive or UNC share is a root.
    """

    path_module: ModuleType = posixpath

    def __init__(self) -> None:
        self._name_indices: dict[str, dict[str, str]] = {}

    @abstractmethod
    def get_file(self, path: str) -> SourceFile:
        """Return the file at exactly `path`."""

    @abstractmethod
    def list_names(self, directory: str) -> Iterable[str]:
        """Return the names of the files directly in `directory`, which need not exist."""

    @abstractmethod
    def walk(self, directory: str) -> Iterator[str]:
        """Yield the paths of all files below `directory` that are not ignored."""

    def get_parent(self, path: str) -> str:
        """Return the directory that contains `path`."""
        return str(self.path_module.dirname(path))

    def resolve_directory(self, directory: str, relative_path: str) -> str:
        """Join the two paths and collapse any "..", without accessing the storage."""
        path = self.path_module.normpath(posixpath.join(directory, relative_path))
        return "" if path == "." else str(path.replace(self.path_module.sep, "/"))

    def find_file(self, directory: str, name: str) -> SourceFile | None:
        """Return the file `name` in `directory`, or None. A lower-case extension matches any case."""
        if directory not in self._name_indices:
            names = {name: name for name in self.list_names(directory)}
            self._name_indices[directory] = {_to_lower_extension(name): name for name in names} | names
        actual_name = self._name_indices[directory].get(name)
        return None if actual_name is None else self.get_file(posixpath.join(directory, actual_name))


def _to_lower_extension(name: str) -> str:
    stem, extension = posixpath.splitext(name)
    return stem + extension.lower()


class DiskFileSystem(FileSystem):
    """The local disk."""

    path_module = os.path

    def get_file(self, path: str) -> SourceFile:
        try:
            return DiskFile.from_path(path)
        except ShapeError as error:
            if not os.path.lexists(path) or Path(path).is_dir():
                raise
            # A dangling link or a FIFO fails as one shape, and keeps its index among the sources.
            return UnreadableFile.from_error(path, error)

    def list_names(self, directory: str) -> Iterable[str]:
        try:
            with os.scandir(directory or ".") as entries:
                return [entry.name for entry in entries if _follow_link(entry).is_file()]
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return []

    def walk(self, directory: str, ancestors: tuple[Path, ...] = ()) -> Iterator[str]:
        # Symbolic links are followed, except to an ancestor, which would be a cycle.
        if (real_path := Path(directory).resolve()) in ancestors:
            return
        with prefix_errors(directory), os.scandir(directory or ".") as scan:
            entries = [entry for entry in scan if not is_ignored(entry.name)]
        for entry in entries:
            path = posixpath.join(directory, entry.name)
            yield from self.walk(path, (*ancestors, real_path)) if _follow_link(entry).is_dir() else [path]


def _follow_link(entry: os.DirEntry[str]) -> os.DirEntry[str] | Path:
    """For a cycle of links, the type tests of a DirEntry raise, and those of a Path return False."""
    return Path(entry) if entry.is_symlink() else entry


class ListedFileSystem(FileSystem):
    """A file system whose listing is in memory. `files` are pairs of path and file."""

    def __init__(self, files: Iterable[tuple[str, SourceFile]] = ()) -> None:
        super().__init__()
        self._directories: dict[str, dict[str, SourceFile]] = {}
        self._add_files(files)

    def _add_files(self, files: Iterable[tuple[str, SourceFile]]) -> None:
        for path, file in files:
            directory, name = posixpath.split(path)
            self._directories.setdefault(directory, {})[name] = file

    def get_file(self, path: str) -> SourceFile:
        directory, name = posixpath.split(path)
        return self._directories[directory][name]

    def list_names(self, directory: str) -> Iterable[str]:
        return self._directories.get(directory, ())

    def walk(self, directory: str) -> Iterator[str]:
        prefix = posixpath.join(directory, "")
        for path, names in list(self._directories.items()):
            if f"{path}/".startswith(prefix) and not any(map(is_ignored, path[len(prefix) :].split("/"))):
                yield from (posixpath.join(path, name) for name in names if not is_ignored(name))
