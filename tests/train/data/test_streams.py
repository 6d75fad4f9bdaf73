import pickle
from itertools import islice

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import shape_engine as se
from shape_engine.bounded_cache import BoundedCache
from shape_engine.errors import EngineError
from shape_engine.train import LabelStream, PairStream, ShapeDataset, TripletStream, to_pyg, to_tensors
from shape_engine.train.data.shape_set import ShapeSet, TrainingSource
from tests.support.shapes import apply_random_transform, make_blob, write_off


@pytest.fixture
def blobs(blob_store):
    return se.open(blob_store).dataset("blobs")


def summarize_pairs(pairs):
    return [(pair.sample_index, tuple(pair.names), pair.anchors.tolist()) for pair in pairs]


def test_samples_depend_only_on_seed_and_index(blobs):
    def make_stream(**options):
        return PairStream(blobs, to_tensors, points=20, **options)

    first = summarize_pairs(islice(make_stream(), 8))
    assert summarize_pairs(islice(make_stream(start=5, prefetch=0, cache_megabytes=0), 3)) == first[5:]
    assert summarize_pairs(islice(pickle.loads(pickle.dumps(make_stream())), 8)) == first
    assert summarize_pairs(islice(DataLoader(make_stream(), batch_size=None, num_workers=2), 8)) == first
    assert summarize_pairs(islice(make_stream(seed=1), 8)) != first
    ranks = [
        [d[1:] for d in summarize_pairs(islice(make_stream(rank=rank, world_size=2), 4))] for rank in (0, 1)
    ]
    assert ranks == [[d[1:] for d in first[rank::2]] for rank in (0, 1)]


def test_only_training_shapes_are_drawn_and_all_of_them(blobs):
    names = {name for pair in islice(PairStream(blobs, to_tensors), 40) for name in pair.names}
    assert names == set(blobs.names("train"))


def test_positives_correspond_across_vertex_orders_repairs_and_datasets(tmp_path):
    """Each file has its own order and a stray first vertex; only shapes of one label space are paired."""
    for name, seed, subdivisions in (("a", 0, 2), ("b", 1, 2), ("c", 2, 1), ("d", 3, 1)):
        shape, order = apply_random_transform(make_blob(0, subdivisions), seed)
        path = tmp_path / str(subdivisions) / f"{name}.off"
        write_off(path, se.Shape(np.vstack([[9, 9, 9], shape.vertices]), shape.faces + 1))
        np.savetxt(path.with_suffix(".vts"), np.argsort(order) + 2, "%d")
    store = tmp_path / "shapes.store"
    for directory in "12":
        se.api.ingest(tmp_path / directory, f"set{directory}", store=store, labels="vts", workers=1)
    pairs = list(
        islice(PairStream([se.open(store).dataset(f"set{n}") for n in "12"], to_tensors, points=30), 12)
    )
    assert {frozenset(pair.names) for pair in pairs} == {frozenset("ab"), frozenset("cd")}
    for pair in pairs:
        anchors, positives = pair.first["vertices"][pair.anchors], pair.second["vertices"][pair.positives]
        torch.testing.assert_close(torch.pdist(anchors), torch.pdist(positives))
        assert len(set(pair.anchors.tolist())) == 30
        assert (pair.negatives != pair.positives).all()
    with pytest.raises(EngineError, match="2 label spaces"):
        LabelStream([se.open(store).dataset(f"set{n}") for n in "12"], to_tensors)


def test_labels_and_triplets(blobs):
    labelled = next(iter(LabelStream(blobs, to_tensors, points=50)))
    assert labelled.rows.tolist() == labelled.labels.tolist() != sorted(labelled.rows.tolist())
    for triplet in islice(TripletStream(ShapeSet([TrainingSource(blobs, weight=5)]), to_tensors), 30):
        anchor, positive, negative = (blobs[name].entry.category for name in triplet.names)
        assert anchor == positive != negative
        assert len(set(triplet.names)) == 3


def test_the_cache_is_bounded_and_keeps_the_most_recent():
    cache, loads = BoundedCache(10, len), []
    for key in "aabacab":
        assert cache.get(key, lambda key=key: loads.append(key) or key * 4) == key * 4
        assert cache.used <= 10
    assert loads == list("abcb")


def test_the_map_style_dataset_works_in_spawned_workers(blobs):
    shapes = ShapeDataset(blobs, ["eigenbasis:k=128"], "test")
    (batch,) = DataLoader(shapes, batch_size=3, num_workers=1, multiprocessing_context="spawn")
    expected = np.stack([blobs[name]["eigenbasis:k=128"].vectors for name in blobs.names("test")])
    np.testing.assert_array_equal(batch["eigenbasis_vectors"], expected)


@pytest.mark.pyg
def test_pyg_batches_keep_every_field_with_its_shape(blobs):
    loader = pytest.importorskip("torch_geometric.loader")
    ops = ["eigenbasis", "laplacian", "gradient", "anisotropic:angles=4,k=16"]
    batch, _ = loader.DataLoader(ShapeDataset(blobs, ops, "train", to_pyg), batch_size=3, num_workers=2)
    assert batch.name == ["blob0", "blob1", "blob2"]
    assert batch.anisotropic_vectors.shape == (3 * 642, 4, 16)
    assert batch.file_vertex.tolist() == batch.y.tolist() == list(range(642)) * 3
    assert (batch.batch[batch.face] == torch.arange(3).repeat_interleave(1280)).all()
    neighbour, vertex = batch.laplacian_stiffness_index
    phi = batch.eigenbasis_vectors[:, 5]
    applied = torch.zeros_like(phi).index_add_(0, vertex, batch.laplacian_stiffness_weight * phi[neighbour])
    expected = batch.eigenbasis_values[batch.batch, 5] * batch.laplacian_mass * phi
    torch.testing.assert_close(applied, expected, atol=1e-4, rtol=1e-3)


@pytest.mark.pyg
def test_pyg_keeps_stacked_stiffness_matrices_apart(tmp_path):
    pytest.importorskip("torch_geometric")
    spec, store = "anisotropic-laplacian:angles=3", tmp_path / "s.store"
    small = make_blob(subdivisions=2)
    far = se.Shape(small.vertices + np.array([5e6, 4e6, 100]), small.faces)
    se.api.ingest([write_off(tmp_path / "far.off", far)], "far", store=store, ops=[spec], workers=1)
    record = se.open(store).dataset("far")["far"]
    data, key = to_pyg(record, {"a": spec}), "a_stiffnesses"
    (neighbour, vertex), dense = data[f"{key}_index"], torch.zeros(3, 162, 162)
    dense[data[f"{key}_bin"], vertex, neighbour] = data[f"{key}_weight"]
    np.testing.assert_allclose(dense.flatten(0, 1), record[spec].stiffnesses.toarray(), atol=1e-5)

    # Survey coordinates keep their detail in float32.
    vertices = record["surface"].vertices
    np.testing.assert_allclose(data.pos - data.pos[0], vertices - vertices[0], atol=1e-6)


@pytest.mark.pyg
def test_a_stream_takes_pyg_data_and_sparse_tensors(blobs):
    pytest.importorskip("torch_geometric")
    assert PairStream(blobs, to_pyg).get_sample(0).first.pos.shape == (642, 3)
    stream = LabelStream(blobs, lambda _: {"matrix": torch.eye(1000).to_sparse()})
    assert stream.get_sample(0).inputs["matrix"].is_sparse
    assert 20_000 < stream.cache.used < 40_000


def test_the_ranks_of_a_users_own_job_draw_differently(blobs, monkeypatch):
    expected = summarize_pairs([PairStream(blobs, to_tensors, rank=1, world_size=2).get_sample(0)])
    for name, value in {"is_initialized": True, "get_rank": 1, "get_world_size": 2}.items():
        monkeypatch.setattr(torch.distributed, name, lambda value=value: value)
    assert summarize_pairs([PairStream(blobs, to_tensors).get_sample(0)]) == expected
