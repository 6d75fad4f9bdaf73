import numpy as np
from scipy.spatial.distance import pdist

import shape_engine as se
from shape_engine.ingest.derive.transforms.deform import Deform
from shape_engine.ops.geometry.graphs import build_edge_graph
from tests.support.parents import derive_shape
from tests.support.shapes import make_blob, make_cylinder, write_off


def test_limb_bends_and_approximately_keeps_its_edge_lengths():
    limb = make_cylinder(0.05, 2, 12, 81)
    deformed = derive_shape(Deform(), limb)
    assert np.array_equal(deformed.faces, limb.faces)
    rings = [deformed.vertices[limb.vertices[:, 2] == z].mean(axis=0) for z in np.unique(limb.vertices[:, 2])]
    angles = np.arccos(1 - pdist(np.diff(rings[::5], axis=0), "cosine"))
    assert angles.max() > 0.2
    stretch = (
        build_edge_graph(deformed.vertices, deformed.faces).data
        / build_edge_graph(limb.vertices, limb.faces).data
    )
    assert 0.7 < np.percentile(stretch, 10) < np.percentile(stretch, 90) < 1.4


def test_zero_strength_preserves_all_distances():
    shape = make_blob()
    deformed = derive_shape(Deform(strength=0), shape)
    np.testing.assert_allclose(pdist(deformed.vertices), pdist(shape.vertices), atol=1e-12)


def test_mixed_normalizes_complete_shapes_and_keeps_the_parent_scale_for_partial_ones(tmp_path):
    options = {"store": tmp_path / "store", "workers": 1}
    se.api.ingest(write_off(tmp_path / "blob.off", make_blob()), "blobs", **options)
    assert not se.api.derive("mixed", "blobs", "mixed", copies=5, **options).failures
    records = list(se.open(options["store"]).dataset("mixed").values())
    partial_flags = [bool(record.entry.origin.get("partial")) for record in records]
    assert partial_flags == [False, True, True, False, True]
    for record, is_partial in zip(records, partial_flags, strict=True):
        area = record["surface"].area
        assert area < 0.95 if is_partial else abs(area - 1) < 1e-6
        assert len(record.truth.labels) > 100
