"""Flushing files and directories to the storage device with few system calls."""

import ctypes
import errno
import os
import sys
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ..layout import compute_hash

IS_WINDOWS = os.name == "nt"

# File systems whose dirty pages are all in this machine's memory, and which syncfs flushes to the device.
_LOCAL_FILE_SYSTEMS = {"btrfs", "ext3", "ext4", "f2fs", "overlay", "tmpfs", "xfs", "zfs"}
_SLOW_FSYNC_SECONDS = 0.003


def fsync_paths(paths: Iterable[Path]) -> None:
    """Flush each file or directory in `paths`."""
    remaining = iter(paths)
    for path in remaining:
        start_time = time.monotonic()
        _fsync_path(path)
        if time.monotonic() - start_time > _SLOW_FSYNC_SECONDS:
            # Concurrent fsyncs share a journal commit or a round trip. Fast disks gain nothing from threads.
            with ThreadPoolExecutor(16) as pool:
                list(pool.map(_fsync_path, remaining))


def flush_drive_cache(path: Path) -> None:
    """Persist all that has been synced on the drive that contains `path`. Only macOS's fsync does not."""
    if sys.platform == "darwin":
        import fcntl

        with path.open("rb") as file:
            try:
                fcntl.fcntl(file, fcntl.F_FULLFSYNC)
            except OSError as error:
                # A network file system has no drive to flush.
                if error.errno not in (errno.ENOTSUP, errno.EINVAL, errno.ENOTTY):
                    raise


def find_volume_id(directory: Path) -> str | None:
    """Return an ID of the volume that contains `directory`, unique to this machine and this boot.

    Returns:
        None unless `sync_volume` works on the volume, which requires Linux and a local file system.
    """
    try:
        boot_id = Path("/proc/sys/kernel/random/boot_id").read_bytes()
        lines = Path("/proc/self/mounts").read_text(errors="replace").splitlines()
    except OSError:
        return None
    # A later mount hides an earlier one at the same mount point.
    file_systems = {Path(fields[1].replace(r"\040", " ")): fields[2] for fields in map(str.split, lines)}
    file_system = next(filter(None, map(file_systems.get, [directory, *directory.parents])), None)
    if file_system not in _LOCAL_FILE_SYSTEMS:
        return None
    return compute_hash(boot_id + b"%d" % directory.stat().st_dev)[:12]


def sync_volume(directory: Path) -> None:
    """Flush the whole volume that contains `directory`, waiting for the device only once. Linux only."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        if ctypes.CDLL(None, use_errno=True).syncfs(descriptor):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    finally:
        os.close(descriptor)


def _fsync_path(path: Path) -> None:
    # Windows cannot open a directory with os.open, and flushes only a file that is open for writing.
    if IS_WINDOWS and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if IS_WINDOWS else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
