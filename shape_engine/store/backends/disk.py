"""The back end for a local or network file system."""

# Constructing a Path takes as long as reading or writing a small file, so frequent calls join strings.
# ruff: noqa: PTH110

import errno
import os
import shutil
import stat
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache, partial
from io import BufferedWriter, FileIO
from pathlib import Path
from typing import Self

from ..errors import CorruptionError, StoreError
from ..layout import DIRECTORIES, ROOT_FILE, make_staging_path
from .base import Backend, Content, FileInfo, Stream
from .fsync import IS_WINDOWS, find_volume_id, flush_drive_cache, fsync_paths, sync_volume
from .request_hook import run_request_hook

# Syncing a volume also waits for other programs' writes, so up to this many paths are synced individually.
_MAX_INDIVIDUAL_FSYNCS = 64
_SHARING_RETRY_COUNT = 100
_SHARING_RETRY_SECONDS = 0.02


class Disk(Backend):
    """Writes each file under staging/ and then renames it. File modes follow the umask.

    Args:
        root: The absolute path of the store's directory.
    """

    def __init__(self, root: Path) -> None:
        self.url = str(root)
        self._root = root
        # Evaluated on first use, because `root` may not exist yet.
        self._find_volume_id = cache(lambda: find_volume_id(root))
        self._probe_case_sensitivity = cache(lambda: self.stat(ROOT_FILE.upper()) is None)

    def __reduce__(self) -> tuple[type[Self], tuple[Path]]:
        return type(self), (self._root,)

    def is_case_sensitive(self) -> bool:
        return self._probe_case_sensitivity()

    def initialize(self) -> None:
        with self._handle_write_errors():
            self._root.mkdir(parents=True, exist_ok=True)
            mode = self._root.stat().st_mode
            if mode & stat.S_IWGRP and not mode & stat.S_ISGID:
                # With the setgid bit, new files inherit the directory's group. Only the owner may set it.
                with suppress(PermissionError):
                    self._root.chmod(mode | stat.S_ISGID)
            for directory in DIRECTORIES:
                (self._root / directory).mkdir(exist_ok=True)
            # The parent directory may be unreadable.
            with suppress(PermissionError):
                fsync_paths([self._root.parent])

    def read(self, path: str) -> bytes | None:
        try:
            with _retry_while_shared(FileIO, f"{self.url}/{path}") as file:
                return file.read()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def fetch[T](self, path: str, decode: Callable[[Stream], T], *, use_cache: bool = True) -> T:
        try:
            with _retry_while_shared(FileIO, f"{self.url}/{path}") as file:
                return decode(file)
        except FileNotFoundError:
            raise CorruptionError(f"{path} is missing") from None

    def stat(self, path: str) -> FileInfo | None:
        with suppress(FileNotFoundError):
            status = _retry_while_shared(os.stat, f"{self.url}/{path}")
            return FileInfo(path, status.st_size, status.st_mtime)
        return None

    def list_children(self, directory: str) -> list[str]:
        # File managers and NFS create hidden files.
        return sorted(child.name for child in self._scan(directory) if not child.name.startswith("."))

    def walk(self, directory: str) -> Iterator[FileInfo]:
        for child in self._scan(directory):
            path = f"{directory}/{child.name}"
            if child.is_dir(follow_symlinks=False):
                yield from self.walk(path)
            elif not child.name.startswith("."):
                with suppress(FileNotFoundError):
                    status = child.stat(follow_symlinks=False)
                    yield FileInfo(path, status.st_size, status.st_mtime)

    def write(self, files: Mapping[str, Content], *, durable: bool = True) -> None:
        staging_paths = {path: f"{self.url}/{make_staging_path()}" for path in files}
        with self._handle_write_errors(*staging_paths.values()):
            for path, content in files.items():
                _create_with_parents(partial(_write_file, content), staging_paths[path])
            if durable:
                self._fsync(list(map(Path, staging_paths.values())))
            for path, staging_path in staging_paths.items():
                run_request_hook()
                _create_with_parents(partial(os.replace, staging_path), f"{self.url}/{path}")
            if durable:
                self._fsync_parents(files)

    def write_directory(self, directory: str, files: Mapping[str, Content], *, durable: bool = True) -> None:
        target = f"{self.url}/{directory}"
        if os.path.exists(target) or not self._create_directory(target, files, durable):
            # Another process may be reading the intact files, so they are replaced one by one.
            super().write_directory(directory, files)
        elif durable:
            self._fsync_parents([directory])

    def create(self, path: str, content: bytes, *, durable: bool = True) -> bool:
        staging_path = f"{self.url}/{make_staging_path()}"
        with self._handle_write_errors(staging_path):
            _create_with_parents(partial(_write_file, [content]), staging_path)
            if durable:
                fsync_paths([Path(staging_path)])
                # The new file may be a ref update, which must not outlive the files that it references.
                flush_drive_cache(Path(staging_path))
            try:
                _create_with_parents(partial(os.link, staging_path), f"{self.url}/{path}")
            except FileExistsError:
                # NFS may retransmit a request that had succeeded.
                if self.read(path) != content:
                    return False
            except OSError as error:
                # Windows reports the lack of hard links as EINVAL.
                if error.errno in (errno.EPERM, errno.ENOTSUP, errno.EINVAL):
                    error.strerror = "its file system has no hard links, which commits require"
                raise
            finally:
                _delete_file(staging_path)
            if durable:
                self._fsync_parents([path])
                flush_drive_cache(self._root / path)
        return True

    def delete(self, paths: Iterable[str]) -> None:
        with self._handle_write_errors():
            for path in paths:
                run_request_hook()
                _delete_file(f"{self.url}/{path}")

    def delete_directory(self, directory: str) -> None:
        with self._handle_write_errors():
            run_request_hook()
            _delete_tree(f"{self.url}/{directory}")

    def is_writable(self) -> bool:
        staging_directory = self._root / "staging"
        return os.access(staging_directory if staging_directory.exists() else self._root, os.W_OK)

    def get_volume_id(self) -> str | None:
        return self._find_volume_id()

    def sync(self, paths: Collection[str]) -> None:
        with self._handle_write_errors():
            if len(paths) > _MAX_INDIVIDUAL_FSYNCS and self.get_volume_id():
                sync_volume(self._root)
            else:
                file_paths = [info.path for path in paths for info in self.walk(path)]
                self._fsync([self._root / path for path in file_paths])
                self._fsync_parents([*paths, *file_paths])

    def _fsync_parents(self, paths: Iterable[str]) -> None:
        self._fsync({self._root / directory for path in paths for directory in Path(path).parents})

    def _fsync(self, paths: Collection[Path]) -> None:
        if len(paths) > _MAX_INDIVIDUAL_FSYNCS and self.get_volume_id():
            sync_volume(self._root)
        else:
            _retry_while_shared(fsync_paths, paths)

    def _create_directory(self, target: str, files: Mapping[str, Content], durable: bool) -> bool:
        """Stage `files` and rename them to `target` atomically. Return False if another writer was first."""
        staging_path = f"{self.url}/{make_staging_path()}"
        subdirectories = sorted({"", *(name.rpartition("/")[0] for name in files)})
        with self._handle_write_errors(staging_path):
            for name in subdirectories:
                _create_with_parents(os.mkdir, f"{staging_path}/{name}")
            for name, content in files.items():
                _write_file(content, f"{staging_path}/{name}")
            if durable:
                fsync_paths(Path(staging_path, name) for name in (*files, *subdirectories))
            try:
                _create_with_parents(partial(os.rename, staging_path), target)
            except OSError:
                if not os.path.exists(target):
                    raise
                _delete_tree(staging_path)
                return False
        return True

    def _scan(self, directory: str) -> list[os.DirEntry[str]]:
        try:
            with _retry_while_shared(os.scandir, f"{self.url}/{directory}") as children:
                return list(children)
        except (FileNotFoundError, NotADirectoryError):
            return []

    @contextmanager
    def _handle_write_errors(self, *staging_paths: str) -> Iterator[None]:
        """On OSError, delete `staging_paths` to free their space, and raise StoreError."""
        try:
            yield
        except OSError as error:
            for path in staging_paths:
                with suppress(OSError):
                    _delete_tree(path)
            raise StoreError(f"cannot write to the store {self.url}: {error.strerror}") from error


def _retry_while_shared[P, T](operation: Callable[[P], T], path: P) -> T:
    """Call `operation(path)`. Windows denies access while another process reads or replaces the file."""
    for _ in range(_SHARING_RETRY_COUNT if IS_WINDOWS else 0):
        with suppress(PermissionError):
            return operation(path)
        time.sleep(_SHARING_RETRY_SECONDS)
    return operation(path)


def _create_with_parents(create: Callable[[str], object], path: str) -> None:
    """Call `create(path)`, creating the parent directories if they are missing."""
    try:
        _retry_while_shared(create, path)
    except FileNotFoundError:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        _retry_while_shared(create, path)


def _write_file(content: Content, path: str) -> None:
    with BufferedWriter(FileIO(path, "x")) as file:
        file.writelines(content)


def _delete_file(path: str) -> None:
    with suppress(FileNotFoundError):
        _retry_while_shared(os.unlink, path)


def _delete_tree(path: str) -> None:
    with suppress(FileNotFoundError):
        _retry_while_shared(shutil.rmtree if Path(path).is_dir() else _delete_file, path)
