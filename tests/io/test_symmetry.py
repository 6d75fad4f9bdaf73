from pathlib import Path

import numpy as np
import pytest

import shape_engine as se
from shape_engine.errors import ShapeError, UsageError
from shape_engine.evaluation.true_matches import build_label_index
from tests.support.shapes import apply_random_transform, make_blob, write_off

MIRRORS = np.arange(42)[::-1]


@pytest.fixture
def ingest(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savetxt("mirrors.txt", MIRRORS, "%d")
    write_shape("a", 0)
    return lambda **options: se.api.ingest("files", "set", store="store", workers=1, **options)


def write_shape(name, seed):
    """Write a permuted shape with no vertex for label 0, and return each label's vertex."""
    shape, order = apply_random_transform(make_blob(seed, subdivisions=1), seed)
    np.savetxt(
        write_off(Path("files", f"{name}.off"), shape).with_suffix(".txt"), np.where(order, order, -1), "%d"
    )
    return np.argsort(order)


def load_label_index(name):
    return build_label_index(se.open("store").dataset("set")[name])


def test_a_stored_symmetry_applies_to_new_and_changed_shapes(ingest, tmp_path):
    ingest(labels="txt")
    assert load_label_index("a").symmetric_vertices is None
    first_commit = ingest(symmetry="mirrors.txt").commit
    (tmp_path / "mirrors.txt").unlink()
    assert ingest().commit == first_commit
    vertices = {"a": write_shape("a", 1), "b": write_shape("b", 2)}
    assert not ingest().failures
    for name, label_vertices in vertices.items():
        # Label 41 mirrors the missing label 0, so it falls back to the vertex with label 41.
        np.testing.assert_array_equal(
            load_label_index(name).symmetric_vertices, label_vertices[[*MIRRORS[1:-1], 41]]
        )
    ingest(labels="none")
    assert not se.open("store").dataset("set")["a"].entry.extras


def test_an_invalid_symmetry_is_rejected(ingest):
    with pytest.raises(UsageError, match="needs `labels`"):
        ingest(symmetry="mirrors.txt")
    np.savetxt("mirrors.txt", MIRRORS + 1, "%d")
    with pytest.raises(ShapeError, match=r"mirrors.txt: .*count from 1"):
        ingest(labels="txt", symmetry="mirrors.txt")
    np.savetxt("mirrors.txt", MIRRORS[2:], "%d")
    assert (
        "40 lines, but there are 42 labels" in ingest(labels="txt", symmetry="mirrors.txt").failures[0].reason
    )
