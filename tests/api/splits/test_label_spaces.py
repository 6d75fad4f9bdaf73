"""Label spaces are identified by content, and identity labels need one vertex order."""

from pathlib import Path

import numpy as np
import pytest

import shape_engine as se
from shape_engine.errors import EngineError, ShapeError
from shape_engine.io.vertex_order import check_vertex_order
from tests.support.shapes import apply_random_transform, make_blob, make_rectangle, write_off


def ingest_numbered(workspace, dataset, seeds, pattern="{}.off", **options):
    """Ingest files named 0.off, 1.off, ..., and return their shape hashes."""
    for index, seed in enumerate(seeds):
        write_off(workspace.directory / dataset / pattern.format(index), make_blob(seed, 1))
    workspace.ingest(workspace.directory / dataset, dataset, labels="identity", **options)
    return {record.entry.shape.hash for record in workspace.open_dataset(dataset).values()}


def test_collections_with_equal_names_and_counts_are_not_paired(workspace):
    cats, dogs = ingest_numbered(workspace, "cats", [0, 1]), ingest_numbered(workspace, "dogs", [2, 3])
    assert set(map(frozenset, workspace.sample_pairs("cats", "dogs"))) == {frozenset(cats), frozenset(dogs)}
    workspace.derive("dogs")
    pairs = workspace.sample_pairs("cats", "copies", "dogs")
    assert all((first in cats) == (second in cats) for first, second in pairs)
    assert any((first in dogs) != (second in dogs) for first, second in pairs)
    with pytest.raises(EngineError, match="2 label spaces"):
        workspace.train(["cats", "dogs"], task="correspondence")


def test_collections_with_one_reference_under_two_names_are_paired(workspace):
    first, second = (
        ingest_numbered(workspace, "a", [0, 1]),
        ingest_numbered(workspace, "b", [0, 2], "x{}.off"),
    )
    assert (*(first - second), *(second - first)) in workspace.sample_pairs("a", "b")


def test_predicted_labels_are_scored_only_on_the_same_reference(workspace):
    ingest_numbered(workspace, "cats", [0, 1])
    ingest_numbered(workspace, "dogs", [2, 3], split="test")
    ingest_numbered(workspace, "renamed", [0, 4, 5], "x{}.off", split="train=0:1,test=1:")
    run = workspace.train("cats", task="correspondence")
    assert "the run predicts the labels" in workspace.evaluate(run, "dogs").summary()["reference"]["refused"]
    assert workspace.evaluate(run, "renamed").summary()["reference"]["shape"] == "x0"


def test_concurrent_first_ingests_end_with_one_label_space(workspace):
    competitors = [workspace.write_blobs("first", [0, 1])]

    def ingest_concurrently(stage, *_):
        if stage == "Computing" and competitors:
            workspace.ingest(competitors.pop(), labels="identity")

    workspace.ingest(workspace.write_blobs("second", [2, 3]), labels="identity", progress=ingest_concurrently)
    assert [record.entry.space for record in workspace.open_dataset().values()] == ["identity:blob0:42"] * 4


def test_identity_labels_reject_reordered_vertices(workspace):
    report = se.api.ingest(Path(__file__).with_name("reordered"), "d", labels="identity", **workspace.options)
    assert [failure.name for failure in report.failures] == ["b"]
    assert "not in the order of the reference a" in report.failures[0].reason


@pytest.mark.parametrize("name", ["blob0", "blob1", "added"])
def test_reordered_file_cannot_join_or_change_a_stored_label_space(workspace, name):
    directory = workspace.write_blobs("shapes", [0, 1])
    commit = workspace.ingest(directory, labels="identity").commit
    write_off(directory / f"{name}.off", apply_random_transform(make_blob(2, 1))[0])
    report = se.api.ingest(directory, "d", **workspace.options)
    assert ([failure.name for failure in report.failures], report.commit) == ([name], commit)


def test_whole_collection_may_be_reordered_consistently(workspace):
    directory = workspace.write_blobs("shapes", [0, 1])
    workspace.ingest(directory, labels="identity")
    for seed in 0, 1:
        write_off(directory / f"blob{seed}.off", apply_random_transform(make_blob(seed, 1))[0])
    assert workspace.ingest(directory).replaced == 2


@pytest.mark.parametrize("flipped_fraction", [0.05, 1.0])
def test_meshes_that_differ_in_triangles_share_their_order(flipped_fraction):
    reference = make_rectangle()
    faces, quad_count = reference.faces.copy(), len(reference.faces) // 2
    for index in range(int(flipped_fraction * quad_count)):
        (a, b, c), d = faces[index], faces[quad_count + index, 2]
        faces[index], faces[quad_count + index] = (a, b, d), (b, c, d)
    check_vertex_order(se.Shape(reference.vertices, faces), reference, "sheet")


def test_holes_and_point_clouds_share_their_order():
    reference, other = make_blob(0), make_blob(1)
    for shape in se.Shape(other.vertices, other.faces[::3]), se.Shape(other.vertices):
        check_vertex_order(shape, reference, "blob")
        check_vertex_order(reference, shape, "blob")


def test_partial_shuffle_and_shuffled_cloud_are_rejected():
    reference = make_blob(0)
    order = np.arange(len(reference.vertices))
    order[:100] = np.random.default_rng(0).permutation(100)
    partly_shuffled = se.Shape(reference.vertices[order], np.argsort(order)[reference.faces])
    for shape in partly_shuffled, se.Shape(apply_random_transform(reference)[0].vertices):
        with pytest.raises(ShapeError, match="not in the order of the reference"):
            check_vertex_order(shape, reference, "blob")
