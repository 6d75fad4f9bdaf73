"""The store without POSIX-only modules, and under a simulation of the Windows file semantics."""

import errno
import getpass
import os
import stat
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from shape_engine import api
from shape_engine.store.backends import disk, fsync
from shape_engine.store.errors import StoreError
from shape_engine.store.store import open_store
from tests.support.stores import find_corruption, list_paths, put_shapes, read_numbers

WITHOUT_POSIX = """
import ctypes, importlib, os, pkgutil, sys

import numpy

sys.modules["fcntl"] = sys.modules["resource"] = None
for name in "pread", "preadv", "pwrite", "O_DIRECT":
    vars(os).pop(name, None)
del ctypes.CDLL

import shape_engine.store

for module in pkgutil.walk_packages(shape_engine.store.__path__, "shape_engine.store."):
    if not module.name.endswith(".s3"):
        importlib.import_module(module.name)

from pathlib import Path
from shape_engine.store.backends import disk, disk_cache
from shape_engine.store.store import open_store
from tests.support.stores import put_shapes, read_numbers

disk.find_volume_id = lambda directory: None
store, numbers = open_store(Path(sys.argv[1], "shapes"), create=True), {str(n): n for n in range(3)}
put_shapes(store, numbers)
assert read_numbers(store.dataset("d")) == numbers
cache = disk_cache.DiskCache(Path(sys.argv[1], "cache"), 100_000)
cache.put("url", b"content")
assert cache.get("url", lambda file: file.read()) == b"content"
"""


def test_store_works_without_posix_modules(tmp_path):
    command = [sys.executable, "-c", WITHOUT_POSIX, tmp_path]
    result = subprocess.run(
        command, cwd=Path(__file__).parents[3], capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stderr


@pytest.fixture
def windows(monkeypatch):
    """Select the Windows code paths."""
    monkeypatch.setattr(fsync, "IS_WINDOWS", True)
    monkeypatch.setattr(disk, "IS_WINDOWS", True)
    monkeypatch.setattr(disk, "_SHARING_RETRY_SECONDS", 0)
    monkeypatch.setattr(disk, "find_volume_id", lambda directory: None)


def test_windows_syncs_only_files_open_for_writing(windows, tmp_path, monkeypatch):
    synced_inodes = set()

    def record_fsync(descriptor):
        assert stat.S_ISREG(os.fstat(descriptor).st_mode)
        os.write(descriptor, b"")
        synced_inodes.add(os.fstat(descriptor).st_ino)

    monkeypatch.setattr(os, "fsync", record_fsync)
    store = open_store(tmp_path, create=True)
    put_shapes(store, {"a": 1})
    paths = list_paths(store, "objects", "manifests", "commits", "refs")
    assert {(tmp_path / path).stat().st_ino for path in paths} <= synced_inodes


def test_windows_sharing_violations_are_retried(windows, store, monkeypatch):
    denied_calls = set()

    def make_fail_once(operation):
        def call(*arguments, **options):
            if not options and (operation, arguments) not in denied_calls:
                denied_calls.add((operation, arguments))
                raise PermissionError(errno.EACCES, "Access is denied")
            return operation(*arguments, **options)

        return call

    with monkeypatch.context() as patch:
        for name in "link", "rename", "replace", "unlink":
            patch.setattr(os, name, make_fail_once(getattr(os, name)))
        put_shapes(store, {"a": 1})
        put_shapes(store, {"a": 2})
        assert api.gc(grace=0, expire=0, store=store).objects == 1
    assert {operation for operation, _ in denied_calls} == {os.link, os.rename, os.replace, os.unlink}
    assert read_numbers(store.dataset("d")) == {"a": 2}
    assert find_corruption(store) == list_paths(store, "staging", "leases", "claims") == []


@pytest.mark.parametrize(
    ("error_number", "message"), [(errno.EACCES, "denied"), (errno.EINVAL, "no hard links")]
)
def test_persistent_link_failure_is_reported(windows, store, monkeypatch, error_number, message):
    def fail(*_):
        raise OSError(error_number, "denied")

    monkeypatch.setattr(os, "link", fail)
    with pytest.raises(StoreError, match=message):
        put_shapes(store, {"a": 1})


def test_macos_flushes_the_drive_before_and_after_a_ref_update(store, monkeypatch):
    file_counts = []

    def record_flush(file, command):
        assert command == "full"
        file_counts.append((len(list_paths(store, "commits")), len(list_paths(store, "refs"))))

    monkeypatch.setattr(fsync, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setitem(sys.modules, "fcntl", SimpleNamespace(fcntl=record_flush, F_FULLFSYNC="full"))
    put_shapes(store, {"a": 1})
    assert file_counts == [(1, 0), (1, 1)]


def test_author_without_login_name_or_user_id(store, monkeypatch):
    def fail():
        raise OSError("no user name")

    monkeypatch.delenv("ENGINE_AUTHOR", raising=False)
    monkeypatch.delattr(os, "getuid", raising=False)
    monkeypatch.setattr(getpass, "getuser", fail)
    assert store.history.get_commit(put_shapes(store, {"a": 1})).author == "unknown"
