import hashlib
import json
from pathlib import Path

import numpy as np
import pytest
import zarr

from shape_engine import api
from shape_engine.errors import UsageError
from shape_engine.ops.core.result import Payload
from shape_engine.store import objects
from shape_engine.store.entry import Entry, ObjectRef
from shape_engine.store.errors import CorruptionError
from shape_engine.store.layout import get_hashed_path
from tests.support.stores import count_objects, flip_bit, get_chunk_path, make_payload, put_shapes

KEY = "ab" * 32


def make_edge_case_arrays():
    rng = np.random.default_rng(0)
    return {
        "single": np.array(2.5),
        "empty": np.empty((0, 3), np.int32),
        "no_columns": np.empty((4, 0), np.float32),
        "zeros": np.zeros((40, 3), np.float32),
        "flags": rng.random(9) > 0.5,
        "complex": (rng.random(7) + 1j).astype(np.complex64),
        "ragged_last_chunk": rng.random((101, 2, 3)),
        "strided": rng.random((30, 20)).T[::2],
        "big_endian": np.arange(10, dtype=">i4"),
        "infinite": np.array([np.inf, -0.0], np.float16),
    }


def test_direct_reader_and_zarr_return_the_written_arrays(store, monkeypatch):
    monkeypatch.setattr(objects, "CHUNK_BYTES", 1000)
    expected = Payload(make_edge_case_arrays(), {"repairs": {"debris": 3}, "area": 0.1})
    with store.create_lease() as lease:
        ref = store.open_writer(lease.id).put(expected)
    loaded_payload = store.read(ref)
    group = zarr.open_group(Path(store.url, objects.get_object_prefix(ref.hash)), mode="r")
    assert group["ragged_last_chunk"].nchunks == 5
    assert set(group.array_keys()) == set(loaded_payload.arrays) == set(expected.arrays)
    assert loaded_payload.attributes == expected.attributes
    assert group.attrs["repairs"] == {"debris": 3}
    for name, array in expected.arrays.items():
        for actual in loaded_payload.arrays[name], np.asarray(group[name][...]):
            np.testing.assert_array_equal(actual, array)
            assert (actual.shape, actual.dtype.name) == (array.shape, array.dtype.name)
        assert loaded_payload.arrays[name].flags.writeable


def test_hash_matches_the_specification():
    values = np.arange(3, dtype="<f4")
    header = b'{"arrays":{"v":{"dtype":"float32","rows":3,"shape":[3]}},"attributes":{"a":1}}'
    expected = hashlib.sha256(header + values.tobytes()).hexdigest()
    assert objects.compute_object_ref(Payload({"v": values}, {"a": 1})).hash == expected


def test_non_finite_attributes_round_trip_through_valid_json(store):
    attributes = {"mean": np.float32("nan"), "range": {"x": [-np.inf, np.inf]}, "text": "NaN"}
    with store.create_lease() as lease:
        ref = store.open_writer(lease.id).put(Payload({"v": np.ones(1)}, attributes))
    for content in store.backend.read(objects.get_metadata_path(ref.hash)), Entry(ref).encode():
        json.loads(content, parse_constant=pytest.fail)
    np.testing.assert_equal(store.read(ref).attributes, attributes)
    assert objects.find_intact_object(store.backend, ref.hash) == ref


def test_object_stored_with_a_bare_nan_is_read_copied_and_restored(store, tmp_path):
    values = np.arange(3, dtype="<f4")
    header = b'{"arrays":{"v":{"dtype":"float32","rows":3,"shape":[3]}},"attributes":{"a":NaN}}'
    ref = ObjectRef(hashlib.sha256(header + values.tobytes()).hexdigest(), **json.loads(header), size=12)
    objects.write_object(store.backend, ref, Payload({"v": values}, ref.attributes))
    put_shapes(store, {"a": 1}, extras={"old": ref})
    api.copy("d", tmp_path / "backup", store=store)
    flip_bit(store, get_chunk_path(ref))
    assert api.verify(backup=tmp_path / "backup", store=store).damage == []
    assert np.isnan(store.read(ref).attributes["a"])


def test_equal_content_is_stored_once(store):
    with store.create_lease() as lease:
        refs = [store.open_writer(lease.id).put(make_payload(seed)) for seed in (0, 1, 0)]
    assert refs[0] == refs[2] != refs[1]
    assert count_objects(store) == 2


@pytest.mark.parametrize("arrays", [{"../up": np.ones(1)}, {"words": np.array(["a"])}, {"o": np.array([{}])}])
def test_unsupported_arrays_are_rejected(arrays):
    with pytest.raises(UsageError):
        objects.compute_object_ref(Payload(arrays, {}))


CORRUPTIONS = {
    "flipped bit": lambda store, ref: flip_bit(store, get_chunk_path(ref), 17),
    "flipped checksum": lambda store, ref: flip_bit(store, get_chunk_path(ref), -1),
    "missing chunk": lambda store, ref: store.backend.delete([get_chunk_path(ref)]),
    "empty chunk": lambda store, ref: store.backend.write({get_chunk_path(ref): []}),
    "extended chunk": lambda store, ref: store.backend.write(
        {get_chunk_path(ref): [store.backend.read(get_chunk_path(ref)), b"1"]}
    ),
    "zeroed chunk": lambda store, ref: store.backend.write({get_chunk_path(ref): [bytes(604)]}),
}


def test_corrupt_object_is_never_read_or_reused_and_rewriting_repairs_it(any_store):
    with any_store.create_lease() as lease:
        writer = any_store.open_writer(lease.id)
        for seed, corrupt in enumerate(CORRUPTIONS.values()):
            key = f"{seed:064}"
            ref = writer.publish_result(key, make_payload(seed))[0]
            corrupt(any_store, ref)
            with pytest.raises(CorruptionError, match=ref.hash):
                any_store.read(ref)
            assert writer.lookup_result(key) is None
            assert writer.publish_result(key, make_payload(seed))[0] == ref == writer.lookup_result(key)
            np.testing.assert_array_equal(
                any_store.read(ref).arrays["values"], make_payload(seed).arrays["values"]
            )


def test_any_bit_flip_in_group_metadata_is_detected(store):
    with store.create_lease() as lease:
        ref = store.open_writer(lease.id).put(make_payload())
    path = Path(store.url, objects.get_metadata_path(ref.hash))
    original = path.read_bytes()
    for offset in range(len(original)):
        path.write_bytes(original[:offset] + bytes([original[offset] ^ 1]) + original[offset + 1 :])
        assert objects.find_intact_object(store.backend, ref.hash) is None
    path.write_text(json.dumps([]))
    assert objects.find_intact_object(store.backend, ref.hash) is None


def test_second_publisher_receives_the_first_result(any_store):
    with any_store.create_lease() as lease:
        first, second = any_store.open_writer(lease.id), any_store.open_writer(lease.id)
        assert first.lookup_result(KEY) is None
        winner = first.publish_result(KEY, make_payload(1))[0]
        assert second.publish_result(KEY, make_payload(2)) == (winner, False)
        assert second.publish_result(KEY, make_payload(1)) == (winner, True)


def test_truncated_index_entry_is_replaced(store):
    store.backend.write({get_hashed_path("done", KEY): []})
    with store.create_lease() as lease:
        writer = store.open_writer(lease.id)
        assert writer.lookup_result(KEY) is None
        assert (
            writer.publish_result(KEY, make_payload())[0]
            == writer.lookup_result(KEY)
            == objects.compute_object_ref(make_payload())
        )


def test_large_chunk_round_trips_and_is_rewritten_if_truncated(store):
    arrays = {"a": np.arange(100_001.0), "b": np.arange(2.0**16)}
    with store.create_lease() as lease:
        ref = store.open_writer(lease.id).put(Payload(arrays, {}))
        np.testing.assert_equal(dict(store.read(ref).arrays), arrays)
        assert store.open_writer(lease.id).put(Payload(arrays, {})) == ref
        (Path(store.url) / objects.get_object_prefix(ref.hash) / "a" / "c.0").write_bytes(b"truncated")
        store.open_writer(lease.id).put(Payload(arrays, {}))
    objects.verify_object(store.backend, ref)
    assert store.backend.list_children("staging") == []
