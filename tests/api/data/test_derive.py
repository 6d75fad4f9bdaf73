import json
from functools import partial

import numpy as np
import pytest
from click.testing import CliRunner

import shape_engine as se
from shape_engine import api
from shape_engine.cli.main import main
from shape_engine.errors import NotFoundError, UsageError
from shape_engine.ingest.derive.parent import Parentage
from shape_engine.ingest.executor.cluster import Cluster
from shape_engine.ops import CleanedSurface, GroundTruth
from shape_engine.ops.core.ground_truth import find_corresponding_vertices
from tests.support.clusters import write_blobs
from tests.support.parents import interpolate_parent_points
from tests.support.shapes import make_blob


@pytest.fixture(scope="module")
def store(tmp_path_factory, scheduler):
    """The datasets `blobs`, with .vts ground truth, splits and classes, and `bare`, with none."""
    root = tmp_path_factory.mktemp("deriving")
    directory = write_blobs(root / "shapes", 2, subdivisions=2)
    for index in range(2):
        np.savetxt(directory / f"blob{index}.vts", 1 + np.arange(162), "%d")
        np.savetxt(directory / f"blob{index}.sym.vts", 162 - np.arange(162), "%d")
    (root / "table.csv").write_text("name,split,class,age\nblob0,train,a,3\nblob1,test,b,4\n")
    ingest = partial(api.ingest, directory, store=root / "store", scheduler=scheduler)
    ingest("blobs", labels="vts", metadata=root / "table.csv")
    ingest("bare")
    return se.open(root / "store")


@pytest.fixture
def derive(store, scheduler):
    return partial(api.derive, store=store, scheduler=scheduler)


def read_extra(record, name, result):
    return result.unpack(record.dataset.store.read(record.entry.extras[name]))


def get_shape_hashes(dataset):
    return {name: entry.shape.hash for name, entry in dataset.iter_entries()}


def test_partial_shape_inherits_parent_fields_and_records_its_origin(derive, store):
    report = derive("cuts", "blobs", "parts", copies=2, seed=5, removed=0.4, ops="eigenbasis:k=4")
    assert (report.shapes, report.failures) == (4, ())
    parent, part = store.dataset("blobs")["blob1"], store.dataset("parts")["blob1_cuts_1"]
    for field in "split", "category", "metadata", "space", "reference":
        assert getattr(part.entry, field) == getattr(parent.entry, field) is not None
    assert {name: value for name, value in part.entry.origin.items() if name != "key"} == {
        "parent": {"dataset": "blobs", "commit": parent.dataset.commit, "shape": "blob1"},
        "kind": "cuts",
        "parameters": {"removed": [0.4]},
        "seed": 5,
        "number": 1,
        "partial": True,
    }
    surface = part.cleaned(CleanedSurface())
    assert (surface.scale, surface.unit) == (parent.cleaned(CleanedSurface()).scale, pytest.approx(1))
    assert part["eigenbasis:k=4"].mass.sum() == pytest.approx(0.6, abs=0.01)
    points = interpolate_parent_points(read_extra(part, "parentage", Parentage), parent.shape)
    np.testing.assert_allclose(points, part.shape.vertices, atol=1e-6)
    mirrored = read_extra(part, "mirrored_truth", GroundTruth)
    assert set(zip(mirrored.vertices, 161 - mirrored.labels, strict=True)) == set(
        zip(part.truth.vertices, part.truth.labels, strict=True)
    )


def test_complete_copy_is_normalized_like_a_file(derive, store):
    derive("noise", "blobs", "noisy", noise=0.02)
    copy = store.dataset("noisy")["blob0_noise_0"]
    assert "partial" not in copy.entry.origin
    assert copy.cleaned(CleanedSurface()).area == pytest.approx(1)


def test_copy_of_a_partial_shape_is_partial_and_keeps_valid_labels(derive, store):
    derive("range-maps", "blobs", "scans", views=2, width=30, height=30)
    derive("clouds", "scans", "scan-clouds", points=100)
    scan, cloud = (
        store.dataset("scans")["blob1_range-maps_1"],
        store.dataset("scan-clouds")["blob1_range-maps_1_clouds_0"],
    )
    assert cloud.entry.origin["partial"] and cloud.placement == scan.placement
    assert np.array_equal(cloud.shape.viewpoint, scan.shape.viewpoint)
    errors = cloud.shape.vertices[cloud.truth.vertices] - make_blob(1, 2).vertices[cloud.truth.labels]
    assert np.linalg.norm(errors, axis=1).max() < 0.35


def test_copies_of_an_unlabelled_shape_correspond_only_to_each_other(derive, store):
    derive("remesh", "bare", "copies", copies=2, ratio=2)
    first, second, *unrelated = store.dataset("copies").values()
    assert first.entry.space == second.entry.space != unrelated[0].entry.space
    assert first.entry.reference == "blob0"
    first_vertices, second_vertices = find_corresponding_vertices(first.truth, second.truth)
    assert (
        np.linalg.norm(
            first.shape.vertices[first_vertices] - second.shape.vertices[second_vertices], axis=1
        ).mean()
        < 0.15
    )


def test_rerun_starts_no_workers_and_derives_only_additional_copies(derive, store, monkeypatch):
    first = derive("clouds", "blobs", "grown", points=60)
    before = get_shape_hashes(store.dataset("grown"))
    with monkeypatch.context() as patch:
        patch.setattr(Cluster, "start", lambda *_: pytest.fail("workers were started"))
        assert derive("clouds", "blobs", "grown", points="60").commit == first.commit
    assert derive("clouds", "blobs", "grown", points=60, copies=2).computed == 2
    after = get_shape_hashes(store.dataset("grown"))
    assert before.items() < after.items() and len(set(after.values())) == 4
    derive("clouds", "blobs", "at-once", points=60, copies=2)
    assert get_shape_hashes(store.dataset("at-once")) == after
    assert derive("clouds", "blobs", "grown", points=60, seed=1).replaced == 2
    assert derive("clouds", "blobs", "grown", points=70, suffix="dense").replaced == 0
    assert len(store.dataset("grown")) == 6


def test_rerun_propagates_changes_to_the_parents(derive, store, scheduler, tmp_path):
    ingest = partial(api.ingest, write_blobs(tmp_path, 2), "changing", store=store, scheduler=scheduler)
    ingest()
    derive("noise", "changing", "following")
    ingest(split="train=0:1,test=1:2")
    assert derive("noise", "changing", "following").computed == 0
    assert list(store.dataset("following").get_splits().values()) == ["train", "test"]
    ingest(labels="identity")
    derive("noise", "changing", "following")
    assert {entry.space for _, entry in store.dataset("following").iter_entries()} == {"identity:blob0:42"}


def test_failed_shapes_are_reported_by_name(derive):
    report = derive("glue", "blobs", "glued")
    assert [failure.name for failure in report.failures] == ["blob0_glue_0", "blob1_glue_0"]
    assert "wider gap" in report.failures[0].reason


def test_invalid_arguments_are_rejected(derive):
    derive("noise", "blobs", "existing")
    for arguments, options, message in [
        (("blobs", "blobs"), {}, "other than blobs"),
        (("bare", "existing"), {}, "not derived from bare"),
        (("blobs", "new"), {"copies": 0}, "`copies` is 0; expected 1 to 10000"),
        (("blobs", "new"), {"suffix": "../x"}, "`suffix` is '../x'"),
    ]:
        with pytest.raises(UsageError, match=message):
            derive("noise", *arguments, **options)
    with pytest.raises(NotFoundError, match="Did you mean 'blobs'"):
        derive("noise", "blob", "new")


def test_command_accepts_the_parameters_of_its_derivation(store, scheduler):
    def invoke_derive(*words):
        common_options = [
            "--dataset",
            "blobs",
            "--to",
            "typed",
            "--store",
            store.url,
            "--scheduler",
            scheduler,
        ]
        return CliRunner().invoke(main, ["derive", *words, *common_options])

    result = invoke_derive("clouds", "--points", "50", "--normals", "--noise", "0,0.001", "--json")
    assert json.loads(result.stdout)["shapes"] == 2
    assert store.dataset("typed")["blob0_clouds_0"].shape.normals.shape == (50, 3)
    assert invoke_derive("glue").exit_code == 1
    rejected = invoke_derive("cuts", "--points", "50")
    assert rejected.exit_code == 2 and "cuts has no parameter 'points'" in rejected.stderr
    assert "--removed N[,N]  fraction of the area to remove [0.3,0.5]" in invoke_derive("--help").stdout
