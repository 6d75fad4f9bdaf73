"""The interface that a store requires of a file system or an object store."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, Protocol

from ..errors import StoreError
from ..layout import get_hashed_path, is_temporary_name

# A file's bytes as a sequence of buffers, so that appending a checksum does not copy an array.
type Content = Sequence[bytes | memoryview]


class Stream(Protocol):
    """A binary file open for reading."""

    def read(self, size: int = -1, /) -> bytes: ...

    def readinto(self, buffer: memoryview, /) -> int: ...


class FileInfo(NamedTuple):
    """A file's relative path, size in bytes, and modification time in Unix seconds by the storage's clock."""

    path: str
    size: int
    modified: float


class Backend(ABC):
    """Files under relative, "/"-separated paths. Each file appears atomically.

    A method that writes or deletes raises StoreError on failure. With `durable=True`, the write survives a
    power failure once the method has returned.

    Attributes:
        url: The absolute address of the root.
        is_remote: Whether each operation is a network request.
    """

    url: str
    is_remote = False

    def is_case_sensitive(self) -> bool:
        """Return whether paths that differ only in case are different files. The store must exist."""
        return True

    @abstractmethod
    def initialize(self) -> None:
        """Prepare the location for a new store."""

    @abstractmethod
    def read(self, path: str) -> bytes | None:
        """Return the current content of a file, or None if it does not exist."""

    @abstractmethod
    def fetch[T](self, path: str, decode: Callable[[Stream], T], *, use_cache: bool = True) -> T:
        """Read and decode an immutable file.

        Args:
            path: The file.
            decode: Reads the open file, and raises CorruptionError if its content is invalid.
            use_cache: Whether a remote back end may use its local cache.

        Raises:
            CorruptionError: If the file is missing or invalid.
        """

    @abstractmethod
    def stat(self, path: str) -> FileInfo | None:
        """Return a file's size and modification time, or None if it does not exist."""

    @abstractmethod
    def list_children(self, directory: str) -> list[str]:
        """Return the sorted names of the files and subdirectories in `directory`."""

    def find_first_file(self, directory: str) -> str | None:
        """Return the first name listed in a directory of files, or None if it is empty.

        That is the first in sort order, except on a remote back end whose server lists in another order.
        """
        return next(iter(self.list_children(directory)), None)

    @abstractmethod
    def walk(self, directory: str) -> Iterator[FileInfo]:
        """Yield every file below `directory`, recursively."""

    @abstractmethod
    def write(self, files: Mapping[str, Content], *, durable: bool = True) -> None:
        """Create or replace `files`, given by path, in unspecified order."""

    def write_hashed(self, directory: str, files: Mapping[str, bytes], *, durable: bool = True) -> None:
        """Create or replace `files`, given by digest, at their hashed paths in `directory`."""
        self.write({get_hashed_path(directory, digest): [files[digest]] for digest in files}, durable=durable)

    def write_directory(self, directory: str, files: Mapping[str, Content], *, durable: bool = True) -> None:
        """Create or repair `directory`. The last of `files` appears only after all the others."""
        *other_names, last_name = files
        for names in other_names, [last_name]:
            self.write({f"{directory}/{name}": files[name] for name in names})

    @abstractmethod
    def create(self, path: str, content: bytes, *, durable: bool = True) -> bool:
        """Atomically create a file unless it exists, and return whether it now contains `content`."""

    @abstractmethod
    def delete(self, paths: Iterable[str]) -> None:
        """Delete files, ignoring those that do not exist."""

    @abstractmethod
    def delete_directory(self, directory: str) -> None:
        """Delete `directory` recursively, if it exists."""

    @abstractmethod
    def is_writable(self) -> bool:
        """Return whether this process has write access."""

    def try_delete(self, path: str) -> None:
        """Delete a temporary file and ignore failure, because a writer may lack delete permission."""
        with suppress(StoreError):
            self.delete([path])

    def delete_incomplete_writes(self, before: float) -> None:
        """Delete the partial writes of killed processes last modified no later than Unix time `before`."""
        modified_times: dict[str, float] = {}
        for info in self.walk("staging"):
            name = info.path.split("/")[1]
            modified_times[name] = max(info.modified, modified_times.get(name, 0))
        for name, modified in modified_times.items():
            if modified <= before and is_temporary_name(name):
                self.delete_directory(f"staging/{name}")
                self.delete([f"staging/{name}"])

    def get_volume_id(self) -> str | None:
        """Return the ID of a local volume on which one process can `sync` the writes of others, or None."""
        return None

    def sync(self, paths: Collection[str]) -> None:  # noqa: B027
        """Make the directories in `paths` durable, and the names of the files, whichever process wrote."""

    def map[T, U](self, function: Callable[[T], U], items: Iterable[T]) -> Iterator[U]:
        """Apply `function` like the built-in `map`; concurrently on a remote back end."""
        return map(function, items)
