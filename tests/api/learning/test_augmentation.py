import numpy as np
import pytest

import shape_engine as se
from shape_engine.errors import UsageError
from tests.support.blobs import SMALL
from tests.support.shapes import make_blob


def test_a_run_learns_from_copies_of_seen_shapes_only_even_after_a_split_changes(blob_files, tmp_path):
    store = tmp_path / "store"

    def parents(split, out):
        se.api.ingest(blob_files[:2], "blobs", split=split, reassign_splits=True, store=store, workers=1)
        settings = {"store": store, "workers": 1, "augment": 2, "steps": 2, "refine": "none", **SMALL}
        run = se.api.train("blobs", tmp_path / out, **settings)
        assert (
            se.api.train("blobs", run.directory, store=store, resume=True).config.sources
            == run.config.sources
        )
        own, copies = run.config.sources
        assert (own.dataset, own.augmented, copies.augmented) == ("blobs", False, True)
        return sorted(
            entry.origin["parent"]["shape"]
            for _, entry in se.open(store).dataset(f"{copies.dataset}@{copies.commit}").iter_entries()
        )

    assert parents("train=0:1,test=1:2", "first") == ["blob0"] * 2
    assert parents("test=0:1,train=1:2", "second") == ["blob1"] * 2


def test_deriving_from_a_split_that_is_not_there_is_refused(blob_store):
    with pytest.raises(UsageError, match="no split 'tets'"):
        se.api.derive("noise", "blobs", "noisy", splits="tets", store=blob_store)


def test_clouds_are_refused_before_anything_is_computed(tmp_path):
    np.savetxt(tmp_path / "cloud.xyz", make_blob().vertices)
    se.api.ingest(tmp_path / "cloud.xyz", "clouds", store=tmp_path / "store", workers=1)
    with pytest.raises(UsageError, match="clouds holds point clouds"):
        se.api.train("clouds", tmp_path / "run", store=tmp_path / "store", augment=1)
    assert "hks" not in se.open(tmp_path / "store").dataset("clouds")["cloud"]
