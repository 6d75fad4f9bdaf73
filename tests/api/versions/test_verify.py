import numpy as np
import pytest

from shape_engine import api
from shape_engine.errors import NotFoundError
from shape_engine.store.layout import get_hashed_path
from shape_engine.store.objects import get_metadata_path
from shape_engine.store.refs import Ref
from shape_engine.store.store import open_store
from tests.support.clusters import write_blobs
from tests.support.custom_specs import Arbitrary, Doubled, Height
from tests.support.stores import flip_bit, get_chunk_path, put_shapes, read_numbers


@pytest.fixture
def store(tmp_path):
    return open_store(tmp_path / "shapes", create=True)


def get_operator_object(store, name, shape, spec):
    return store.dataset(name)[shape].entry.operators[str(spec)].object


def test_identical_recomputed_content_also_repairs_tags(store, tmp_path, scheduler):
    options = {"store": store, "scheduler": scheduler}
    api.ingest(write_blobs(tmp_path / "in", 2), dataset="d", ops=[Height()], **options)
    api.tag("d", "v1", store=store)
    api.rm("d", "blob1", store=store)
    refs, values = store.list_refs("d"), store.dataset("d@v1")["blob1"][Height()].values
    flip_bit(store, get_chunk_path(get_operator_object(store, "d@v1", "blob1", Height())))
    store.backend.delete([get_chunk_path(get_operator_object(store, "d", "blob0", "surface"))])
    expected = {("blob1", str(Height())), ("blob0", "surface")}
    assert {(item.shape, item.what) for item in api.verify(store=store).damage} == expected
    result = api.verify("d", repair=True, **options)
    assert ({(item.shape, item.what) for item in result.repaired}, result.damage) == (expected, [])
    assert (store.list_datasets(), store.list_refs("d")) == (["d"], refs)
    np.testing.assert_array_equal(store.dataset("d@v1")["blob1"][Height()].values, values)


def test_different_recomputed_content_replaces_dependants_on_branches(store, tmp_path, scheduler):
    options, directory = {"store": store, "scheduler": scheduler}, str(tmp_path)
    old = api.ingest(write_blobs(tmp_path / "in", 1), dataset="d", ops=[Doubled(directory)], **options).commit
    flip_bit(store, get_chunk_path(get_operator_object(store, "d", "blob0", Arbitrary(directory))))
    result = api.verify(repair=True, **options)
    record = store.dataset("d")["blob0"]
    np.testing.assert_array_equal(record[Doubled(directory)].values, 2 * record[Arbitrary(directory)].values)
    assert [item.commit for item in result.damage] == [old]
    api.gc(grace=0, expire=0, store=store)
    assert api.verify(store=store).damage == []


def test_backup_restores_shapes_manifests_and_commits(store, tmp_path):
    first = put_shapes(store, {"a": 1})
    put_shapes(store, {"b": 2})
    api.copy("d", tmp_path / "backup", history=True, store=store)
    head = store.dataset("d")
    flip_bit(store, get_chunk_path(head["b"].entry.shape))
    flip_bit(store, get_hashed_path("manifests", head.manifest), 30)
    store.backend.delete([get_hashed_path("commits", first)])
    reopened = open_store(store.url)
    assert {item.what for item in api.verify(repair=True, store=reopened).damage} == {
        "a manifest",
        "the commit",
    }
    result = api.verify(backup=tmp_path / "backup", store=reopened)
    assert ({item.what for item in result.repaired}, result.damage) == (
        {"a manifest", "the commit", "the shape"},
        [],
    )
    assert read_numbers(reopened.dataset("d")) == {"a": 1, "b": 2}


def test_missing_zarr_metadata_is_rewritten(store):
    put_shapes(store, {"a": 1})
    store.backend.delete([get_metadata_path(store.dataset("d")["a"].entry.shape.hash)])
    result = api.verify(repair=True, store=store)
    assert (len(result.repaired), result.damage) == (1, [])


def test_corrupt_branch_is_reported_and_unknown_dataset_is_an_error(store):
    head = put_shapes(store, {"a": 1})
    with pytest.raises(NotFoundError):
        api.verify("e", store=store)
    (info,) = store.backend.walk(Ref(store.backend, "d", "branch", "main").directory)
    store.backend.write({info.path: []})
    assert [item.what for item in api.verify("d", store=store).damage] == ["the branch main"]
    api.branch(f"d@{head}", "main", force=True, store=store)
    assert (api.verify(store=store).damage, store.list_refs("d")) == ([], {"main": head})
