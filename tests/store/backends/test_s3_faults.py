"""Servers that throttle, race their conditional writes, or list keys in no order."""

import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from shape_engine import api
from shape_engine.errors import EngineError
from shape_engine.store import leases
from shape_engine.store.store import open_store
from tests.support.stores import FORMAT_1, make_cloud, put_shapes, read_numbers

pytest.importorskip("boto3")
URL = "s3://bucket/shapes"


def test_throttled_gc_deletes_nothing_that_a_writer_has_reused(mock_s3, monkeypatch):
    monkeypatch.setattr(leases, "SWEEP_SECONDS", 2.0)
    store, numbers = open_store(URL, create=True), {"a": 1, "b": 2}
    with store.create_lease() as lease:
        for number in numbers.values():
            store.open_writer(lease.id).put(make_cloud(number).pack())
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "collector")
    collector_store, throttled, committed = open_store(URL), threading.Event(), threading.Event()

    def should_throttle(access_key, body):
        """Throttle the collector from its first deletion of an object until the writer has committed."""
        if b"<Key>shapes/objects/" in body:
            throttled.set()
        return access_key == "collector" and throttled.is_set() and not committed.is_set()

    mock_s3.should_throttle = should_throttle
    with ThreadPoolExecutor(1) as pool:
        collection = pool.submit(api.gc, grace=0, store=collector_store)
        try:
            assert throttled.wait(60)
            put_shapes(store, numbers)
        finally:
            committed.set()
    assert api.verify(store=store).damage == []
    with pytest.raises(EngineError, match="Nothing in use was deleted; run it again"):
        collection.result()
    assert api.gc(grace=0, store=collector_store).objects == 0
    assert read_numbers(store.dataset("d")) == numbers


def test_server_that_races_its_conditional_writes_is_rejected(mock_s3):
    mock_s3.race_seconds = 0.05
    with pytest.raises(EngineError, match="no atomic conditional writes"):
        api.copy("many", URL, store=FORMAT_1)
    assert mock_s3.files == {}


def test_probe_tolerates_throttling(mock_s3):
    # The first attempt of one racing put fails.
    failures = iter([True])
    mock_s3.should_throttle = lambda access_key, body: body == b"first" and next(failures, False)
    assert api.copy("many", URL, store=FORMAT_1).objects == 1


def test_bucket_that_lists_in_no_order_has_the_true_head(mock_s3):
    store = open_store(URL, create=True)
    commits = [put_shapes(store, {"a": number}) for number in range(5)]
    mock_s3.sort_key = lambda key: hashlib.sha256(key.encode()).digest()
    ref_keys = [key for key in mock_s3.files if "/refs/" in key]
    assert min(ref_keys, key=mock_s3.sort_key) != min(ref_keys)
    assert store.list_refs("d") == {"main": commits[-1]}
    assert api.gc(grace=0, store=store).commits == 0
    commits.append(put_shapes(store, {"b": 9}))
    assert [entry.commit for entry in api.log("d", store=store)] == commits[::-1]
    assert read_numbers(store.dataset("d")) == {"a": 4, "b": 9}
