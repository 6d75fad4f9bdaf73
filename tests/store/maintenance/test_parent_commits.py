"""`copy`, `gc` and `verify` follow `origin.parent`, from derived shapes to the commits of their parents."""

import pytest

from shape_engine import api
from shape_engine.errors import NotFoundError
from shape_engine.store import manifest
from shape_engine.store.backends.disk import Disk
from shape_engine.store.errors import CorruptionError
from shape_engine.store.layout import get_expiry_path, get_hashed_path
from shape_engine.store.store import open_store
from tests.support.stores import count_objects, flip_bit, get_chunk_path, put_shapes, read_numbers


def put_derived(store, numbers, dataset, parent_dataset, parent_commit):
    origin = {"parent": {"dataset": parent_dataset, "commit": parent_commit, "shape": "a"}}
    return put_shapes(store, numbers, dataset, origin=origin)


@pytest.fixture
def commits(store, monkeypatch):
    """scans@v1 was derived from a superseded commit of parts, and that from a superseded one of bodies."""
    monkeypatch.setattr(manifest, "MAX_LEAF_SIZE", 2)
    put_shapes(store, {"a": 0}, "bodies")
    bodies = put_shapes(store, {"a": 1}, "bodies")
    parts = put_derived(store, {"a": 2}, "parts", "bodies", bodies)
    scans = put_derived(store, {"a": 3, "b": 3, "c": 3}, "scans", "parts", parts)
    api.tag("scans", "v1", store=store)
    for dataset in "bodies", "parts", "scans":
        put_shapes(store, {"a": 4, "b": None, "c": None}, dataset)
    return {"bodies": bodies, "parts": parts, "scans": scans}


def assert_parents_are_readable(store, commits):
    reopened = open_store(store.url)
    for number, name in enumerate(["bodies", "parts"], 1):
        assert read_numbers(reopened.dataset(f"{name}@{commits[name]}")) == {"a": number}
    assert api.verify(store=reopened).damage == []


def test_copy_sends_the_parents_once(store, commits, tmp_path):
    target = open_store(tmp_path / "target", create=True)
    assert [api.copy("scans@v1", target, store=store).objects for _ in range(2)] == [3, 0]
    assert target.list_datasets() == ["scans"]
    assert api.gc(grace=0, expire=0, store=target).size == 0
    assert_parents_are_readable(target, commits)
    assert [entry.expired for entry in api.log(f"bodies@{commits['bodies']}", store=target)] == [False, True]


def test_parents_expire_only_with_their_derived_shapes(store, commits):
    expected = api.gc(grace=0, expire=0, dry_run=True, store=store)
    assert api.gc(grace=0, expire=0, store=store) == expected
    assert (expected.expired, expected.objects) == (1, 1)
    assert_parents_are_readable(store, commits)
    api.tag("scans", "v1", delete=True, store=store)
    assert api.gc(grace=0, expire=0, store=store).expired == 3
    assert count_objects(store) == 1


def test_removed_dataset_keeps_only_the_commit_that_was_derived_from(store, commits, tmp_path):
    for dataset in "bodies", "parts":
        api.rm(dataset, everything=True, store=store)
    report = api.gc(grace=0, store=store)
    assert (report.commits, report.expired, report.objects) == (2, 1, 1)
    assert_parents_are_readable(store, commits)
    assert api.copy("scans@v1", tmp_path / "target", store=store).objects == 3
    api.rm("scans", everything=True, force=True, store=store)
    api.gc(grace=0, store=store)
    assert (count_objects(store), list(store.backend.walk("commits"))) == (0, [])


def test_interrupted_gc_leaves_no_commit_without_its_parent(store, commits, monkeypatch):
    api.tag("scans", "v1", delete=True, store=store)
    write = Disk.write

    def write_and_verify(backend, files, **options):
        for path, content in files.items():
            write(backend, {path: content}, **options)
            assert not path.startswith("expired/") or api.verify(store=store).damage == []

    monkeypatch.setattr(Disk, "write", write_and_verify)
    assert api.gc(grace=0, expire=0, store=store).expired == 4


def test_shapes_are_not_committed_after_their_parent_has_expired(store):
    parent = put_shapes(store, {"a": 1}, "bodies")
    put_shapes(store, {"a": 2}, "bodies")
    api.gc(grace=0, expire=0, store=store)
    with pytest.raises(NotFoundError, match=f"bodies@{parent[:12]}: its shapes have expired"):
        put_derived(store, {"a": 3}, "parts", "bodies", parent)
    assert store.list_datasets() == ["bodies"]


def test_verify_of_a_derived_dataset_reads_its_parents(store, commits):
    flip_bit(store, get_chunk_path(store.dataset(f"bodies@{commits['bodies']}")["a"].entry.shape))
    for dataset in "scans", None:
        damage = api.verify(dataset, store=store).damage
        assert [(item.dataset, item.commit, item.shape) for item in damage] == [
            ("bodies", commits["bodies"], "a")
        ]


@pytest.mark.parametrize("is_expired", [False, True])
@pytest.mark.parametrize("restore", ["backup", "copy"])
def test_missing_parent_is_reported_and_restored(store, commits, tmp_path, is_expired, restore):
    target = open_store(tmp_path / "target", create=True)
    api.copy("scans@v1", target, store=store)
    if is_expired:
        target.backend.write({get_expiry_path(commits["parts"]): []})
    else:
        target.backend.delete([get_hashed_path("commits", commits["parts"])])
    assert api.gc(grace=0, store=target).objects == 2
    (item,) = api.verify(store=target, repair=True).damage
    assert (item.dataset, item.commit, item.hash) == ("scans", commits["scans"], commits["parts"])
    assert f"derived from parts@{commits['parts'][:12]}" in item.problem
    assert api.copy("scans", tmp_path / "third", store=target).objects == 1
    if restore == "backup":
        assert api.verify(backup=store, store=target).repaired == [item]
    else:
        assert api.copy("scans@v1", target, store=store).objects == 2
    assert_parents_are_readable(target, commits)


def test_nothing_is_collected_while_a_parent_is_unreadable(store, commits):
    api.rm("parts", everything=True, store=store)
    flip_bit(store, get_hashed_path("commits", commits["parts"]))
    with pytest.raises(CorruptionError, match="cannot determine what is still in use"):
        api.gc(grace=0, expire=0, store=store)
    assert count_objects(store) == 5
