"""A store is created only in an empty directory, and never deletes another program's files."""

import os
from pathlib import Path

import pytest

from shape_engine import api
from shape_engine.errors import EngineError
from shape_engine.store.backends.disk import Disk
from shape_engine.store.layout import DIRECTORIES, make_staging_path
from shape_engine.store.store import open_store
from tests.support.stores import FORMAT_1, put_shapes, read_numbers

DIGEST = "ab" * 32


def write_old_file(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("the user's")
    os.utime(path, (0, 0))
    return path


@pytest.mark.parametrize("directory", DIRECTORIES)
def test_store_is_not_created_around_a_directory_with_one_of_its_names(tmp_path, directory):
    path = write_old_file(tmp_path / directory / "scan.off")
    with pytest.raises(EngineError, match=f"other files, such as {directory}/scan.off"):
        api.copy("many", tmp_path, store=FORMAT_1)
    assert set(tmp_path.rglob("*")) == {path.parent, path}


def test_interrupted_creation_is_completed(tmp_path):
    Disk(tmp_path).initialize()
    write_old_file(tmp_path / make_staging_path())
    write_old_file(tmp_path / ".DS_Store")
    assert api.copy("many", tmp_path, store=FORMAT_1).objects == 1


def test_creation_accepts_a_store_that_another_process_has_just_filled(tmp_path, monkeypatch):
    def create_and_list(backend, directory):
        monkeypatch.undo()
        put_shapes(open_store(tmp_path, create=True), {"a": 1})
        return backend.list_children(directory)

    monkeypatch.setattr(Disk, "list_children", create_and_list)
    assert read_numbers(open_store(tmp_path, create=True).dataset("d")) == {"a": 1}


def test_gc_keeps_foreign_files_inside_a_store(store):
    names = [f"{directory}/{name}" for directory in DIRECTORIES for name in ("notes.txt", "scans/a.off")]
    names += [f"objects/ab/{DIGEST}", f"objects/ab/{DIGEST[:-1]}0/scan.off"]
    paths = [write_old_file(Path(store.url, name)) for name in names]
    put_shapes(store, {"a": 1})
    put_shapes(store, {"a": 2})
    assert api.gc(grace=0, expire=0, store=store).objects == 1
    assert [path for path in paths if not path.exists()] == []
