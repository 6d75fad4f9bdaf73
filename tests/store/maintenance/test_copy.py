import pytest

from shape_engine import api
from shape_engine.errors import NotFoundError
from shape_engine.ops.core.spec import CleanedSurface
from shape_engine.store.errors import ConflictError, CorruptionError
from shape_engine.store.maintenance import copy
from shape_engine.store.store import open_store
from tests.support.stores import (
    find_corruption,
    flip_bit,
    get_chunk_path,
    put_operator,
    put_shapes,
    read_numbers,
)


@pytest.fixture
def source_store(tmp_path):
    return open_store(tmp_path / "source", create=True)


def test_copy_preserves_commits_and_is_incremental(source_store, any_store, tmp_path):
    old = put_shapes(source_store, {"a": 1, "b": 2})
    put_shapes(source_store, {"a": 3})
    head = put_operator(source_store, "a", CleanedSurface(), [1.0])
    assert api.copy("d", any_store, store=source_store).objects == 3
    assert any_store.list_refs("d") == {"main": head}
    assert [entry.expired for entry in api.log("d", store=any_store)] == [False, True, True]
    stored = source_store.dataset("d")["a"].entry.operators["surface"]
    with any_store.create_lease() as lease:
        assert any_store.open_writer(lease.id).lookup_result(stored.key) == stored.object
    put_shapes(source_store, {"c": 4})
    assert [api.copy("d", any_store, store=source_store).objects for _ in range(2)] == [1, 0]
    with pytest.raises(NotFoundError, match="not copied"):
        any_store.dataset(f"d@{old}")
    assert api.copy("d", any_store, history=True, store=source_store).objects == 1
    api.copy("d", tmp_path / "third", name="renamed", history=True, store=any_store)
    third = open_store(tmp_path / "third")
    assert read_numbers(third.dataset("renamed")) == {"a": 3, "b": 2, "c": 4}
    assert read_numbers(third.dataset(f"renamed@{old}")) == {"a": 1, "b": 2}
    assert find_corruption(any_store) == find_corruption(third) == []


def test_tag_is_copied_as_a_tag_and_moves_no_branch(source_store, store):
    first = put_shapes(source_store, {"a": 1})
    api.tag("d", "v1", store=source_store)
    second = put_shapes(source_store, {"a": 2})
    api.tag("d", "v2", store=source_store)
    for name in "d@v2", "d@v1":
        api.copy(name, store, store=source_store)
    assert (store.list_refs("d", "tag"), store.list_refs("d", "branch")) == (
        {"v1": first, "v2": second},
        {"main": second},
    )
    api.gc(grace=0, expire=0, store=store)
    assert read_numbers(store.dataset("d@v1")) == {"a": 1}
    with pytest.raises(ConflictError, match="names another commit"):
        api.copy("d@v2", store, name="d@v1", store=source_store)


def test_diverged_target_is_not_overwritten_and_can_be_merged(source_store, store):
    put_shapes(source_store, {"a": 1})
    api.copy("d", store, store=source_store)
    theirs = put_shapes(store, {"b": 2})
    assert api.copy("d", store, store=source_store).commit == theirs
    put_shapes(source_store, {"c": 3})
    with pytest.raises(ConflictError, match='`name="d@incoming"`'):
        api.copy("d", store, store=source_store)
    api.copy("d", store, name="d@incoming", store=source_store)
    api.merge("d@incoming", store=store)
    assert read_numbers(store.dataset("d")) == {"a": 1, "b": 2, "c": 3}


def test_interrupted_copy_resumes(source_store, any_store, monkeypatch):
    def raise_interrupt(stage, done, total):
        if done == 4:
            raise KeyboardInterrupt

    monkeypatch.setattr(copy, "_BATCH_SIZE", 2)
    put_shapes(source_store, {f"s{number}": number for number in range(7)})
    with pytest.raises(KeyboardInterrupt):
        api.copy("d", any_store, store=source_store, progress=raise_interrupt)
    assert any_store.list_datasets() == []
    assert api.copy("d", any_store, store=source_store).objects == 3
    assert read_numbers(any_store.dataset("d")) == read_numbers(source_store.dataset("d"))


def test_corrupt_object_is_not_copied(source_store, store):
    put_shapes(source_store, {"horse": 1})
    flip_bit(source_store, get_chunk_path(source_store.dataset("d")["horse"].entry.shape))
    with pytest.raises(CorruptionError, match="the shape of horse"):
        api.copy("d", store, store=source_store)
    assert store.list_datasets() == []
