import numpy as np
import pytest

import shape_engine as se
from shape_engine.ops import Operators
from tests.support.shapes import make_blob, make_rectangle, write_off

FLOAT, INT8 = "anisotropic:angles=2,k=12", "anisotropic-int8:angles=2,k=12"


def test_each_entry_is_within_half_a_scale_of_the_float_eigenvector():
    operators = Operators(make_blob())
    actual, expected = operators[INT8], operators[FLOAT]
    np.testing.assert_array_equal(actual.values, expected.values)
    assert actual.codes.dtype == np.int8 and (np.abs(actual.codes).max(axis=0) == 127).all()
    assert (np.abs(actual.vectors - expected.vectors) <= 0.501 * actual.scales[:, None]).all()


@pytest.mark.parametrize(("stored", "requested"), [(FLOAT, INT8), (INT8, FLOAT)])
def test_store_with_one_precision_returns_the_other(tmp_path, stored, requested):
    path, store = write_off(tmp_path / "blob.off", make_blob()), tmp_path / "store"
    se.api.ingest(path, "blobs", store=tmp_path / "reference", ops=requested, workers=1)
    se.api.ingest(path, "blobs", store=store, ops=stored, workers=1)
    record = se.open(store).dataset("blobs")["blob"]
    expected = se.open(tmp_path / "reference").dataset("blobs")["blob"]
    assert requested in record and "anisotropic:angles=2,k=13" not in record
    np.testing.assert_allclose(record[requested].vectors, expected[requested].vectors, atol=1e-5)
    (exported,) = se.api.export("blobs", tmp_path / "out", ops=requested, store=store).files.values()
    assert any(name.endswith("codes" if requested == INT8 else "vectors") for name in np.load(exported))
    # The float32 result is added to a store that has the int8 one, but not the reverse.
    plan = se.api.compute("blobs", ops=requested, store=store, dry_run=True)
    assert sum(operator.missing for operator in plan.operators) == (requested == FLOAT)


def test_shape_of_5000_vertices_takes_at_most_8_5_megabytes_for_the_default_model(tmp_path):
    sheet = make_rectangle(2, 1, columns=100, rows=50)
    heights = 0.1 * np.sin(5 * sheet.vertices[:, :1]) * np.cos(3 * sheet.vertices[:, 1:2])
    path = write_off(tmp_path / "sheet.off", se.Shape(sheet.vertices + heights * [0, 0, 1], sheet.faces))
    se.api.ingest(path, "sheet", store=tmp_path / "store", labels="identity", models="default", workers=1)
    assert len(sheet.vertices) >= 5000
    assert sum(path.stat().st_size for path in (tmp_path / "store").rglob("*") if path.is_file()) <= 8.5e6
