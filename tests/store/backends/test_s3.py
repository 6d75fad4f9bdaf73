import math
import multiprocessing
from importlib import import_module

import numpy as np
import pytest

from shape_engine import api
from shape_engine.ops.core.result import Payload
from shape_engine.store.errors import StoreError
from shape_engine.store.store import open_store
from tests.support.s3_server import require_s3
from tests.support.stores import (
    find_corruption,
    flip_bit,
    get_chunk_path,
    list_paths,
    put_shapes,
    read_numbers,
)

require_s3()
s3 = import_module("shape_engine.store.backends.s3")
exceptions = import_module("botocore.exceptions")


@pytest.fixture
def s3_store(s3_bucket, tmp_path, monkeypatch):
    monkeypatch.setenv("ENGINE_CACHE", str(tmp_path / "cache"))
    return open_store(s3_bucket, create=True)


@pytest.fixture
def register_handler(s3_bucket):
    """A function that registers a handler for a client event until the test ends."""
    events, registrations = s3.get_s3_client().meta.events, []
    yield lambda *registration: (events.register(*registration), registrations.append(registration))
    for registration in registrations:
        events.unregister(*registration)


def test_listings_are_paginated(s3_store, monkeypatch):
    monkeypatch.setattr(s3, "PAGE_SIZE", 3)
    paths = [f"done/{directory}/{name}" for directory in "abcdefg" for name in "xy"]
    s3_store.backend.write(dict.fromkeys(paths, (b"1",)))
    assert list_paths(s3_store, "done") == paths
    assert s3_store.backend.list_children("done") == list("abcdefg")


def test_large_array_uses_multipart_upload(s3_store, register_handler, monkeypatch):
    monkeypatch.setattr(s3, "PART_BYTES", 5 * 2**20)
    parts = []
    register_handler("before-call.s3.UploadPart", lambda **_: parts.append(1))
    values = np.random.default_rng(0).random(1_400_000)
    with s3_store.create_lease() as lease:
        ref = s3_store.open_writer(lease.id).put(Payload({"values": values}, {}))
    assert len(parts) == 3
    np.testing.assert_array_equal(s3_store.read(ref).arrays["values"], values)


def test_abandoned_upload_is_aborted_only_when_old_and_of_an_object(s3_store):
    client, bucket = s3.get_s3_client(), s3_store.url.removeprefix("s3://")
    for key in f"objects/ab/{'ab' * 32}/values/c.0", "objects/scan.ply":
        upload_id = client.create_multipart_upload(Bucket=bucket, Key=key)["UploadId"]
        client.upload_part(Bucket=bucket, Key=key, UploadId=upload_id, PartNumber=1, Body=b"1")
    api.gc(grace=0, store=s3_store)
    assert len(client.list_multipart_uploads(Bucket=bucket)["Uploads"]) == 2
    s3_store.backend.delete_incomplete_writes(before=math.inf)
    uploads = client.list_multipart_uploads(Bucket=bucket)["Uploads"]
    assert [upload["Key"] for upload in uploads] == ["objects/scan.ply"]


def test_server_without_conditional_writes_is_read_only(s3_store, register_handler, monkeypatch):
    head = put_shapes(s3_store, {"a": 1})
    monkeypatch.setattr(s3, "_verified_endpoints", set())
    register_handler(
        "before-parameter-build.s3.PutObject", lambda params, **_: params.pop("IfNoneMatch", None)
    )
    for attempt in (
        s3_store.is_writable,
        lambda: put_shapes(s3_store, {"a": 2}),
        lambda: open_store(f"{s3_store.url}/new", create=True),
    ):
        with pytest.raises(StoreError, match="conditional writes"):
            attempt()
    assert s3_store.list_refs("d") == {"main": head}
    assert read_numbers(s3_store.dataset("d")) == {"a": 1}


def test_commit_is_applied_once_if_its_response_is_lost(s3_store, register_handler):
    failed_keys = set()

    def drop_first_response(context, **_):
        if (key := context["key"]) not in failed_keys and key.startswith("refs/"):
            failed_keys.add(key)
            raise exceptions.ConnectionClosedError(endpoint_url=key)

    register_handler(
        "before-parameter-build.s3.PutObject", lambda params, context, **_: context.update(key=params["Key"])
    )
    register_handler("after-call.s3.PutObject", drop_first_response)
    head = put_shapes(s3_store, {"a": 1})
    assert len(failed_keys) == 1
    assert [entry.commit for entry in api.log("d", store=s3_store)] == [head]


def test_outage_is_retried_until_the_timeout(s3_store, register_handler, monkeypatch):
    failures = [1, 1]

    def fail(**_):
        if failures:
            failures.pop()
            raise exceptions.EndpointConnectionError(endpoint_url="the server")

    register_handler("before-call.s3.GetObject", fail)
    assert open_store(s3_store.url).identity == s3_store.identity
    monkeypatch.setattr(s3, "RETRY_TIMEOUT_SECONDS", 0)
    failures.append(1)
    with pytest.raises(StoreError, match=f"cannot use the store {s3_store.url}"):
        open_store(s3_store.url)


def test_missing_bucket_is_reported(s3_bucket):
    with pytest.raises(StoreError, match="NoSuchBucket"):
        open_store(f"{s3_bucket}-typo/shapes")


def test_read_only_credentials_serve_reads(s3_store, s3_server, monkeypatch):
    put_shapes(s3_store, {"a": 1})
    assert s3_store.is_writable()
    for name in "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY":
        monkeypatch.setenv(name, s3_server.reader[name])
    reader = open_store(s3_store.url)
    assert not reader.is_writable()
    assert read_numbers(reader.dataset("d")) == {"a": 1}
    assert find_corruption(reader) == []
    assert api.gc(dry_run=True, store=reader).size == 0
    with pytest.raises(StoreError, match="AccessDenied"):
        put_shapes(reader, {"b": 2})


def test_reads_are_cached_and_corrupt_cache_and_verify_bypass_it(s3_store, register_handler, tmp_path):
    put_shapes(s3_store, {"a": 1})
    assert read_numbers(open_store(s3_store.url).dataset("d")) == {"a": 1}
    fetched_directories = []
    register_handler(
        "before-parameter-build.s3.GetObject",
        lambda params, **_: fetched_directories.append(params["Key"].split("/")[0]),
    )
    assert read_numbers(open_store(s3_store.url).dataset("d")) == {"a": 1}
    assert fetched_directories == ["store.json", "refs"]
    for path in (tmp_path / "cache").glob("chunks/??/*"):
        path.write_bytes(path.read_bytes()[:-1])
    assert read_numbers(open_store(s3_store.url).dataset("d")) == {"a": 1}
    flip_bit(s3_store, get_chunk_path(s3_store.dataset("d")["a"].entry.shape))
    assert [corruption.shape for corruption in find_corruption(s3_store)] == ["a"]


def test_store_works_on_both_sides_of_a_fork(s3_store):
    put_shapes(s3_store, {"a": 1})
    child = multiprocessing.get_context("fork").Process(
        target=put_shapes, args=(s3_store, {"b": 2}), daemon=True
    )
    child.start()
    put_shapes(s3_store, {"c": 3})
    child.join(120)
    assert read_numbers(s3_store.dataset("d")) == {"a": 1, "b": 2, "c": 3}
