"""Datasets and refs whose names differ only in case never share a history."""

import shutil
from pathlib import Path

import pytest

from shape_engine import api
from shape_engine.errors import UsageError
from shape_engine.store import refs
from shape_engine.store.backends.disk import Disk
from shape_engine.store.store import Store
from tests.support.stores import put_shapes, read_numbers


class CaseInsensitiveDisk(Disk):
    """Preserves the case of a new name and ignores case in a lookup, as APFS and NTFS do."""

    def __getattribute__(self, name):
        attribute = super().__getattribute__(name)
        if name in ("read", "stat", "list_children", "create"):
            return lambda path, *arguments, **options: attribute(self.resolve(path), *arguments, **options)
        return attribute

    def resolve(self, path):
        resolved = Path(self.url)
        for segment in path.split("/"):
            spellings = {child.name.lower(): child.name for child in resolved.glob("*")}
            resolved /= spellings.get(segment.lower(), segment)
        return resolved.relative_to(self.url).as_posix()


@pytest.fixture
def insensitive_store(store):
    return Store(CaseInsensitiveDisk(Path(store.url)), store.identity)


@pytest.mark.parametrize("store_fixture", ["store", "insensitive_store"])
def test_new_name_that_differs_only_in_case_is_rejected(request, store_fixture):
    store = request.getfixturevalue(store_fixture)
    head = put_shapes(store, {"a": 1}, "Faust")
    api.tag("Faust", "v1", store=store)
    for attempt, existing_name in (
        (lambda: put_shapes(store, {"a": 2}, "faust"), "Faust"),
        (lambda: put_shapes(store, {"a": 2}, "Faust."), "Faust"),
        (lambda: api.copy("Faust", store, name="FAUST", store=store), "Faust"),
        (lambda: put_shapes(store, {"a": 2}, "Faust", "Main"), "main"),
        (lambda: api.tag("Faust", "V1", force=True, store=store), "v1"),
    ):
        with pytest.raises(UsageError, match=f"differs from the store's '{existing_name}' only in case"):
            attempt()
    assert (store.list_datasets(), store.list_refs("Faust")) == (["Faust"], {"main": head, "v1": head})


def test_case_insensitive_disk_neither_reads_nor_removes_another_spelling(insensitive_store):
    put_shapes(insensitive_store, {"a": 1}, "Faust")
    with pytest.raises(UsageError, match="only in case"):
        insensitive_store.dataset("faust")
    with pytest.raises(UsageError, match="only in case"):
        api.rm("faust", everything=True, store=insensitive_store)
    api.gc(grace=0, store=insensitive_store)
    assert read_numbers(insensitive_store.dataset("Faust")) == {"a": 1}


def test_case_sensitive_disk_extends_existing_pairs_and_reuses_removed_names(store):
    put_shapes(store, {"a": 1}, "Faust")
    shutil.copytree(Path(store.url, "refs/Faust"), Path(store.url, "refs/faust"))
    put_shapes(store, {"a": 2}, "faust", "work")
    assert [read_numbers(store.dataset(name)) for name in ("Faust", "faust@work")] == [{"a": 1}, {"a": 2}]
    for name in "Faust", "faust":
        api.rm(name, everything=True, store=store)
    put_shapes(store, {"a": 3}, "FAUST")
    with pytest.raises(UsageError, match="only in case"):
        put_shapes(store, {"a": 4}, "Faust")
    assert store.list_datasets() == ["FAUST"]


def test_windows_rejects_a_final_dot(store, monkeypatch):
    monkeypatch.setattr(refs, "IS_WINDOWS", True)
    with pytest.raises(UsageError, match="which Windows drops"):
        put_shapes(store, {"a": 1}, "v1.")
