"""The defaults of the interface for custom training loops."""

import numpy as np
import pytest
import torch

import shape_engine as se
from shape_engine.train import LabelStream, ShapeDataset, to_pyg, to_tensors


@pytest.fixture
def blobs(blob_store):
    return se.open(blob_store).dataset("blobs")


def test_shape_dataset_defaults_to_the_training_split(blobs):
    assert ShapeDataset(blobs).names == blobs.names("train")
    assert ShapeDataset(blobs, split="all").names == blobs.names()


@pytest.mark.parametrize("is_nested", [False, True])
def test_mutating_a_sample_does_not_change_later_samples(blobs, is_nested):
    stream = LabelStream(blobs, (lambda record: {"all": [to_tensors(record)]}) if is_nested else to_tensors)

    def get_vertices():
        inputs = stream.get_sample(0).inputs
        return (inputs["all"][0] if is_nested else inputs)["vertices"]

    expected = get_vertices().clone()
    get_vertices().zero_()
    assert torch.equal(get_vertices(), expected)


def test_cleaned_accepts_a_spec_string(blobs):
    record = blobs["blob0"]
    np.testing.assert_array_equal(record.cleaned("hks").values, record["hks"].values)
    np.testing.assert_allclose(
        se.ops.Operators(record.shape).cleaned("hks").values, record["hks"].values, 1e-3
    )


def test_eigenbasis_is_truncated_from_a_stored_larger_one(blobs):
    record = blobs["blob0"]
    actual, stored = record["eigenbasis:k=64"], record["eigenbasis:k=128"]
    np.testing.assert_array_equal(actual.values, stored.values[:64])
    np.testing.assert_array_equal(actual.vectors, stored.vectors[:, :64])
    assert "eigenbasis:k=64" in record and actual.vectors.flags.c_contiguous
    assert "eigenbasis:k=129" not in record and "eigenbasis:k=64,laplacian=cotangent" not in record


@pytest.mark.pyg
def test_pyg_offsets_only_vertex_indices_whatever_the_operator_names(blobs):
    loader = pytest.importorskip("torch_geometric.loader")
    ops = {"batch_hks": "hks", "shape_index": "wks", "batch_laplacian": "laplacian", "cleaned": "surface"}
    shapes = ShapeDataset(blobs, ops, transform=to_pyg)
    (batch,) = loader.DataLoader(shapes, batch_size=len(shapes), num_workers=1)
    items = [shapes[index] for index in range(len(shapes))]
    for key in "batch_hks_values", "shape_index_values", "batch_laplacian_mass", "cleaned_source_index":
        assert torch.equal(batch[key], torch.cat([item[key] for item in items]))
    key = "batch_laplacian_stiffness_index"
    assert torch.equal(batch[key], torch.cat([item[key] + 642 * i for i, item in enumerate(items)], dim=1))
    assert all(torch.equal(batch[1][name], items[1][name]) for name in (key, "shape_index_values", "face"))
