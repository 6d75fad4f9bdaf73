import numpy as np
import pytest

import shape_engine as se
from shape_engine import samples
from shape_engine.errors import UsageError
from shape_engine.ingest.derive.transforms.cuts import Cuts
from tests.support.parents import derive_child
from tests.support.shapes import apply_random_transform


def test_humans_matches_unseen_bodies_and_parts_however_they_are_turned(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "humans").mkdir()
    *_, source, _, _, _, _, target = samples.load_bodies().values()
    turned, order = apply_random_transform(source, scale=1000)
    parent, part = derive_child(Cuts(), source)
    nearest = parent.triangles[part.locations.triangle, part.locations.weights.argmax(axis=1)]
    for shape, true, sizing in (turned, order, {}), (part.shape, nearest, {"units": "m"}):
        found = se.api.match(shape, target, "humans", **sizing)
        assert np.linalg.norm(target.vertices[found] - target.vertices[true], axis=1).mean() < 0.03


def test_it_is_small_and_names_no_store():
    assert sum(path.stat().st_size for path in samples.RUNS["humans"].iterdir()) < 3_000_000
    with pytest.raises(UsageError, match="`dataset` is required"):
        se.api.evaluate("humans")
