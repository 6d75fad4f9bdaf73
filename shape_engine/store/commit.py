"""Commits, the immutable records of a dataset's versions, and the graph that they form."""

import getpass
import os
import platform
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache, lru_cache
from typing import Self

from .backends.base import Backend, Stream
from .command_line import get_command_line
from .errors import CorruptionError
from .layout import compute_hash, decode_record, encode_json, get_expiry_path, get_hashed_path

_RECORDED_LIBRARIES = ("shape-engine", "numpy", "scipy", "numba", "robust-laplacian", "libigl")


@dataclass(frozen=True)
class Commit:
    """One version of a dataset.

    Attributes:
        dataset: The name of the dataset when the commit was made.
        manifest: The hash of the manifest's root node.
        parents: The hashes of the parent commits; for a merge, the target branch's first.
        message: A description of the change.
        author: $ENGINE_AUTHOR, or the login name.
        time: The creation time in ISO 8601, in UTC.
        command: The `engine` command that made the commit; empty if the Python API did.
        versions: The versions of Python and the numerical libraries, by name.
    """

    dataset: str
    manifest: str
    parents: list[str]
    message: str
    author: str
    time: str
    command: str
    versions: Mapping[str, str]

    @classmethod
    def create(cls, dataset: str, manifest: str, parents: Iterable[str], message: str) -> Self:
        """Return a commit with the current time and this process's author, `engine` command and versions."""
        time, command = datetime.now(UTC).isoformat(timespec="microseconds"), get_command_line()
        return cls(dataset, manifest, list(parents), message, _get_author(), time, command, _get_versions())

    @property
    def hash(self) -> str:
        """The digest of the encoded record, which identifies the commit."""
        return compute_hash(self.encode())

    def encode(self) -> bytes:
        """Return the stored record as canonical JSON."""
        record = {
            "dataset": self.dataset,
            "manifest": self.manifest,
            "parents": self.parents,
            "message": self.message,
            "author": self.author,
            "time": self.time,
            "command": self.command,
            "versions": self.versions,
        }
        return encode_json(record)

    @classmethod
    def decode(cls, content: bytes) -> Self:
        """Invert `encode`.

        Raises:
            StoreError: If a key is missing or unknown.
        """
        keys = "dataset", "manifest", "parents", "message", "author", "time", "command", "versions"
        with decode_record(content, "commit") as get:
            return cls(*map(get, keys))


class History:
    """Reads the commit graph of a store.

    Args:
        backend: The store's back end.
        use_cache: Whether a remote back end may use its local cache.

    Attributes:
        get_commit: A memoized function from a hash to its Commit. It raises CorruptionError if the record is
            missing or fails its checksum.
    """

    def __init__(self, backend: Backend, *, use_cache: bool = True) -> None:
        self._backend = backend
        self._use_cache = use_cache
        self.get_commit = lru_cache(4096)(self._read_commit)

    def is_expired(self, digest: str) -> bool:
        """Return whether the store has only the record of this commit, without its shapes."""
        return self._backend.stat(get_expiry_path(digest)) is not None

    def is_complete(self, digest: str) -> bool:
        """Return whether the store has the record of this commit, and it has not expired."""
        has_record = self._backend.stat(get_hashed_path("commits", digest)) is not None
        return has_record and not self.is_expired(digest)

    def get_ancestry(self, *heads: str) -> dict[str, Commit]:
        """Return `heads` and all their ancestors by hash, each before its parents."""
        postorder: dict[str, Commit] = {}
        visited: dict[str, Commit] = {}
        stack = list(heads)
        while stack:
            digest = stack[-1]
            if digest in visited:
                postorder.setdefault(stack.pop(), visited[digest])
            else:
                visited[digest] = self.get_commit(digest)
                stack += [parent for parent in reversed(visited[digest].parents) if parent not in visited]
        return dict(reversed(postorder.items()))

    def find_merge_bases(self, first: str, second: str) -> list[str]:
        """Return the common ancestors of two commits from which no other common ancestor descends."""
        ancestry = self.get_ancestry(second)
        common = [digest for digest in self.get_ancestry(first) if digest in ancestry]
        parents = {parent for digest in common for parent in ancestry[digest].parents}
        return [digest for digest in common if digest not in parents]

    def _read_commit(self, digest: str) -> Commit:
        path = get_hashed_path("commits", digest)

        def decode(file: Stream) -> Commit:
            if compute_hash(content := file.read()) != digest:
                raise CorruptionError(f"{path} fails its checksum")
            return Commit.decode(content)

        return self._backend.fetch(path, decode, use_cache=self._use_cache)


def _get_author() -> str:
    try:
        return os.environ.get("ENGINE_AUTHOR") or getpass.getuser()
    except (KeyError, OSError):
        # A container's user often has no name, and Windows has no user IDs.
        return f"user {os.getuid()}" if hasattr(os, "getuid") else "unknown"


@cache
def _get_versions() -> dict[str, str]:
    from importlib.metadata import PackageNotFoundError, version

    versions = {"python": platform.python_version()}
    for library in _RECORDED_LIBRARIES:
        with suppress(PackageNotFoundError):
            versions[library] = version(library)
    return versions
