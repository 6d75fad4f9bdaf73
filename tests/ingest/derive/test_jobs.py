import hashlib

from shape_engine.ingest.derive.jobs import DerivationConfig
from shape_engine.ingest.derive.transforms.cuts import Cuts
from shape_engine.store.entry import Entry
from shape_engine.store.store import open_store
from tests.support.shapes import make_tetrahedron


def test_origin_has_the_stored_keys_and_the_stored_hash_input(tmp_path):
    store = open_store(tmp_path / "store", create=True)
    with store.create_lease() as lease:
        parent = Entry(store.open_writer(lease.id).put(make_tetrahedron().pack()))
    hash_input = (
        '["cuts", 1, {"removed": [0.3, 0.5]}, 7, "body", 2, '
        f'[{{"max_vertices": null, "scale": "area", "unit": null}}, "{parent.shape.hash}", null, null, null]]'
    )
    assert DerivationConfig("bodies", "abc", Cuts(), 7).make_entry_fields("body", parent, 2)["origin"] == {
        "parent": {"dataset": "bodies", "commit": "abc", "shape": "body"},
        "kind": "cuts",
        "parameters": {"removed": [0.3, 0.5]},
        "seed": 7,
        "number": 2,
        "key": hashlib.sha256(hash_input.encode()).hexdigest(),
        "partial": True,
    }
