"""The first release wrote format-1/. Every later one must read all of it, so never regenerate it."""

import shutil

import numpy as np
import zarr

import shape_engine as se
from shape_engine import api
from shape_engine.store.objects import get_object_prefix
from tests.support.stores import FORMAT_1, put_shapes, read_numbers


def test_history_is_complete():
    store = se.open(FORMAT_1)
    assert {name: list(store.list_refs(name)) for name in store.list_datasets()} == {
        "blobs": ["extra", "main", "v1"],
        "many": ["main"],
    }
    assert [(entry.author, entry.expired) for entry in api.log("many", store=store)] == [
        ("example", False),
        ("example", True),
    ]
    assert list(store.dataset("blobs@v1")) == ["blob0", "blob1"]
    assert list(store.dataset("blobs@extra")) == list(store.dataset("blobs")) == ["blob0", "blob1", "stray"]
    assert read_numbers(store.dataset("many")) == {f"cloud {number}": 1 for number in range(40)}
    report = api.verify(store=store)
    assert (report.damage, report.commits, report.objects) == ([], 3, 14)


def test_shapes_and_operators_are_unchanged():
    dataset = se.open(FORMAT_1).dataset("blobs")
    assert (dataset["blob0"].entry.category, dataset["blob0"].entry.metadata) == ("round", {"age": "3"})
    np.testing.assert_array_equal(dataset["blob1"].truth.labels, np.arange(12))
    np.testing.assert_allclose(
        dataset["blob0"]["eigenbasis:k=4"].values, [0.0, 14.69635, 19.62588, 24.4466], atol=1e-5
    )
    for record in dataset.values():
        surface, laplacian, basis = (record[spec] for spec in ("surface", "laplacian", "eigenbasis:k=4"))
        np.testing.assert_allclose(
            surface.vertices, surface.scale * record.shape.vertices[surface.source_index]
        )
        assert len(basis.vectors) == len(record.shape.vertices)
        weighted = laplacian.mass[:, None] * basis.vectors
        np.testing.assert_allclose(laplacian.stiffness @ basis.vectors, weighted * basis.values, atol=1e-4)
        for ref in record.entry.list_objects().values():
            group = zarr.open_group(FORMAT_1 / get_object_prefix(ref.hash), mode="r")
            for name, array in dataset.store.read(ref).arrays.items():
                np.testing.assert_array_equal(group[name][...], array)


def test_documented_reader_needs_only_zarr():
    page = (FORMAT_1.parents[2] / "docs" / "store-format.md").read_text(encoding="utf-8")
    namespace = {}
    exec(page.split("```python")[1].split("```")[0].replace('"shapes.store"', repr(str(FORMAT_1))), namespace)
    np.testing.assert_array_equal(
        namespace["vertices"], se.open(FORMAT_1).dataset("blobs")["blob0"].shape.vertices
    )


def test_store_is_writable_and_hashes_are_stable(tmp_path):
    store = se.open(shutil.copytree(FORMAT_1, tmp_path / "shapes"))
    head = store.dataset("many").commit
    assert put_shapes(store, {"cloud 0": 1}, "many") == head
    put_shapes(store, {f"cloud {number}": None for number in range(1, 40)} | {"new": 2}, "many")
    assert read_numbers(store.dataset("many")) == {"cloud 0": 1, "new": 2}
    assert api.gc(grace=0, store=store).objects == 0
    assert api.verify(store=store).damage == []
