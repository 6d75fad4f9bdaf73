"""A size-bounded cache on the local disk for the immutable files of a remote store."""

import math
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Self

from filelock import FileLock

from ...errors import UsageError
from ..errors import CorruptionError
from ..layout import compute_hash, is_hash
from .base import Stream

_BLOCK_BYTES = 4096
# The lock is held for one file write, which is far shorter than filelock's default poll interval.
_LOCK_POLL_SECONDS = 0.002


class DiskCache:
    """A least-recently-used cache of files by URL, shared by any number of threads and processes.

    Args:
        directory: Created on first use, accessible to its owner only.
        max_bytes: The bound on disk usage.
    """

    def __init__(self, directory: Path, max_bytes: int) -> None:
        self._directory = directory
        self._max_bytes = max_bytes

    @classmethod
    def from_environment(cls) -> Self:
        """Return the cache in $ENGINE_CACHE, or the user's cache directory, of $ENGINE_CACHE_GB (10) GB.

        Raises:
            UsageError: If $ENGINE_CACHE_GB is not a number.
        """
        default_directory = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "shape-engine"
        directory = Path(os.environ.get("ENGINE_CACHE") or default_directory).expanduser().absolute()
        gigabytes = os.environ.get("ENGINE_CACHE_GB") or "10"
        try:
            return cls(directory / "chunks", int(float(gigabytes) * 1e9))
        except (ValueError, OverflowError):
            raise UsageError(f"ENGINE_CACHE_GB is {gigabytes!r}; expected a number of gigabytes") from None

    def get[T](self, url: str, decode: Callable[[Stream], T]) -> T:
        """Return `decode` of the file cached for `url`.

        Raises:
            KeyError: If the file is not cached, or `decode` raises CorruptionError.
        """
        path = self._get_path(url)
        try:
            with path.open("rb", buffering=0) as file:
                value = decode(file)
        except (OSError, CorruptionError):
            raise KeyError(url) from None
        with suppress(OSError):
            os.utime(path)
        return value

    def put(self, url: str, content: bytes) -> None:
        """Cache `content` for `url`, unless it exceeds half the bound or the disk is full or read-only."""
        size = _round_to_blocks(len(content))
        if size > self._max_bytes // 2:
            return
        with suppress(OSError):
            # The store may be private, so the cache is private too.
            self._directory.mkdir(0o700, parents=True, exist_ok=True)
            with FileLock(self._directory / "lock", poll_interval=_LOCK_POLL_SECONDS):
                self._reserve_bytes(size)
                path, temporary_path = self._get_path(url), self._directory / "incoming"
                path.parent.mkdir(exist_ok=True)
                temporary_path.write_bytes(content)
                temporary_path.replace(path)

    def _get_path(self, url: str) -> Path:
        digest = compute_hash(url.encode())
        return self._directory / digest[:2] / digest

    def _reserve_bytes(self, size: int) -> None:
        """Add `size` to the size counter file, evicting files if necessary. The caller holds the lock."""
        (counter_path := self._directory / "used").touch()
        with counter_path.open("r+b") as counter_file:
            counter = counter_file.read(20)
            if not counter.isdigit() or (used_bytes := int(counter)) + size > self._max_bytes:
                # Evicting more than necessary makes the directory scans rare.
                used_bytes = self._evict_to(int(0.8 * self._max_bytes) - size)
            counter_file.seek(0)
            counter_file.write(b"%020d" % (used_bytes + size))

    def _evict_to(self, target_bytes: int) -> int:
        statuses = {path: path.stat() for path in self._directory.glob("??/*") if is_hash(path.name)}
        used_bytes = sum(_round_to_blocks(status.st_size) for status in statuses.values())
        for path in sorted(statuses, key=lambda path: statuses[path].st_mtime):
            if used_bytes <= target_bytes:
                break
            path.unlink()
            used_bytes -= _round_to_blocks(statuses[path].st_size)
        return used_bytes


def _round_to_blocks(size: int) -> int:
    return math.ceil(size / _BLOCK_BYTES) * _BLOCK_BYTES
