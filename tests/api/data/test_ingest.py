import os
import shutil
from functools import partial

import numpy as np
import pytest
from PIL import Image

import shape_engine as se
from shape_engine import api
from shape_engine.errors import ShapeError, UsageError
from shape_engine.ingest.executor.cluster import Cluster
from shape_engine.ops.core.normalization import Placement
from shape_engine.ops.core.operator_cache import Operators
from tests.support.clusters import write_blobs
from tests.support.custom_specs import Height
from tests.support.shapes import make_blob, write_off

BASIS = "eigenbasis:k=6"


@pytest.fixture
def directory(tmp_path):
    return write_blobs(tmp_path / "shapes", 3)


@pytest.fixture
def ingest(tmp_path, scheduler):
    return partial(api.ingest, dataset="d", store=tmp_path / "store", scheduler=scheduler)


@pytest.fixture
def open_dataset(tmp_path):
    return lambda name="d": se.open(tmp_path / "store").dataset(name)


@pytest.fixture
def forbid_workers(monkeypatch):
    return lambda: monkeypatch.setattr(Cluster, "start", lambda *_: pytest.fail("workers were started"))


def get_entry_values(dataset, field):
    return [getattr(record.entry, field) for record in dataset.values()]


def test_stored_operators_equal_those_computed_in_memory(ingest, directory, open_dataset):
    report = ingest(directory, ops=BASIS, split="train=0:2,test=2:3")
    assert (report.shapes, report.computed, report.reused, report.failures) == (3, 9, 0, ())
    assert report.commit == open_dataset().commit
    assert get_entry_values(open_dataset(), "split") == ["train", "train", "test"]
    expected = Operators(make_blob(1, 1), Placement())[BASIS]
    np.testing.assert_allclose(open_dataset()["blob1"][BASIS].vectors, expected.vectors, atol=1e-5)


def test_models_add_their_operators(ingest, directory, open_dataset):
    ingest(directory, models="hks")
    assert all("hks" in record for record in open_dataset().values())


def test_rerun_keeps_all_options_and_starts_no_workers(ingest, directory, tmp_path, forbid_workers):
    first = ingest(directory, ops=BASIS, labels="identity", split="train=0:3", units="mm", max_vertices=500)
    forbid_workers()
    copy = shutil.copytree(directory, tmp_path / "copy", copy_function=shutil.copy)
    for rerun in ingest(directory), ingest(copy, ops=BASIS, labels="identity", units="mm"):
        assert (rerun.commit, rerun.computed, rerun.shapes) == (first.commit, 0, 3)
    assert rerun.reused == 9


def test_splits_and_metadata_change_without_workers(
    ingest, directory, open_dataset, tmp_path, forbid_workers
):
    ingest(directory, split="train=0:3")
    forbid_workers()
    table = tmp_path / "table.csv"
    table.write_text("name,class,age\nblob0,cat,3\nblob1,,4\nblob2,dog,\n")
    ingest(directory, metadata=table)
    assert get_entry_values(open_dataset(), "split") == ["train"] * 3
    ingest(directory, split="none=0:1,test=1:2,none=2:", reassign_splits=True)
    assert get_entry_values(open_dataset(), "split") == [None, "test", None]
    assert get_entry_values(open_dataset(), "category") == ["cat", None, "dog"]
    assert get_entry_values(open_dataset(), "metadata") == [{"age": "3"}, {"age": "4"}, {}]


def test_changed_file_is_recomputed_regardless_of_its_mtime(ingest, directory, open_dataset):
    ingest(directory, ops=BASIS, labels="identity", split="train=0:3")
    before = (directory / "blob1.off").stat()
    write_off(directory / "blob1.off", make_blob(7, 1))
    os.utime(directory / "blob1.off", ns=(before.st_atime_ns, before.st_mtime_ns))
    report = ingest(directory)
    assert (report.computed, report.replaced) == (3, 1)
    record = open_dataset()["blob1"]
    np.testing.assert_allclose(
        record[BASIS].values, Operators(make_blob(7, 1), Placement())[BASIS].values, atol=1e-4
    )
    assert (record.split, record.entry.reference) == ("train", "blob0")


def test_new_scale_recomputes_and_previous_scale_reuses_results(ingest, directory, open_dataset):
    ingest(directory, ops=BASIS, scale=1)
    values = open_dataset()["blob0"][BASIS].values
    assert ingest(directory, scale="2").computed == 9
    np.testing.assert_allclose(open_dataset()["blob0"][BASIS].values, values / 4, atol=1e-4)
    assert ingest(directory, scale=1).computed == 0
    np.testing.assert_array_equal(open_dataset()["blob0"][BASIS].values, values)


def test_new_reader_version_reads_the_files_again(ingest, directory, open_dataset):
    first = ingest(directory)
    open_dataset().store.commit(
        "d",
        {
            "blob1": lambda entry: type(entry)(
                open_dataset()["blob2"].entry.shape, origin=entry.origin | {"reader": 0}
            )
        },
        message="Simulate an older reader version",
    )
    assert ingest(directory).replaced == 1
    assert dict(open_dataset().iter_entries()) == dict(open_dataset(f"d@{first.commit}").iter_entries())


def test_unknown_stale_operator_is_dropped_and_reported(ingest, directory, open_dataset):
    ingest(directory, ops=Height())
    write_off(directory / "blob1.off", make_blob(7, 1))
    assert ingest(directory).dropped == (str(Height()),)
    assert [Height() in record for record in open_dataset().values()] == [True, False, True]


def test_new_files_inherit_the_options_of_the_other_sources(ingest, directory, open_dataset):
    ingest(directory, labels="identity", units="cm", ops=BASIS)
    write_off(directory / "a_first.off", make_blob(9, 1))
    assert ingest(directory, ops=BASIS).computed == 3
    assert set(get_entry_values(open_dataset(), "placement")) == {Placement("cm")}
    assert set(get_entry_values(open_dataset(), "reference")) == {"blob0"}
    assert len(set(get_entry_values(open_dataset(), "space"))) == 1


def test_identical_shapes_are_computed_once_across_datasets(ingest, directory):
    ingest(directory, ops=BASIS)
    assert ingest(directory, dataset="other", ops=BASIS).computed == 0


def test_unreadable_first_file_does_not_fail_the_others(ingest, directory, open_dataset):
    (directory / "blob0.off").write_text("OFF\n3 1 0\n0 0 0\n")
    report = ingest(directory, labels="identity")
    assert [(failure.name, failure.file) for failure in report.failures] == [
        ("blob0", str(directory / "blob0.off"))
    ]
    assert get_entry_values(open_dataset(), "reference") == ["blob1", "blob1"]


def test_file_that_becomes_unreadable_keeps_its_stored_shape(ingest, directory, open_dataset):
    first = ingest(directory, labels="identity")
    (directory / "blob0.off").write_text("")
    report = ingest(directory)
    assert (report.commit, report.failures[0].reason) == (first.commit, "the file is empty")


def test_nothing_is_committed_if_every_shape_fails(ingest, tmp_path):
    report = ingest(write_blobs(tmp_path / "unlabelled", 5), labels="vts")
    assert (report.commit, len(report.failures)) == (None, 5)


def test_identity_labels_need_the_vertex_count_of_the_reference(ingest, directory, open_dataset):
    write_off(directory / "fine.off", make_blob(0, 2))
    (failure,) = ingest(directory, labels="identity").failures
    assert "162 vertices and the reference blob0 has 42" in failure.reason
    assert "fine" not in open_dataset()


def test_each_reference_has_its_own_label_space(ingest, directory, open_dataset, tmp_path):
    ingest(directory, labels="identity")
    ingest(write_blobs(tmp_path / "more", 1, first=3), labels="identity")
    ingest(write_blobs(tmp_path / "cats", 2, first=4), labels="identity", reference="blob5")
    assert get_entry_values(open_dataset(), "reference") == ["blob0"] * 4 + ["blob5"] * 2
    assert len(set(get_entry_values(open_dataset(), "space"))) == 2
    with pytest.raises(UsageError, match=r"several references \(blob0, blob5\)"):
        ingest(write_blobs(tmp_path / "which", 1, first=6), labels="identity")
    ingest(tmp_path / "which", labels="identity", reference="blob5")
    assert open_dataset()["blob6"].entry.space == open_dataset()["blob4"].entry.space


def test_reference_must_exist_and_be_readable(ingest, directory):
    with pytest.raises(UsageError, match=r"no shape 'blob22' .* Did you mean 'blob2'"):
        ingest(directory, labels="identity", reference="blob22")
    (directory / "blob2.off").write_text("")
    with pytest.raises(ShapeError, match=r"reference cannot be used: .*blob2.off: the file is empty"):
        ingest(directory, labels="identity", reference="blob2")


def test_changed_vts_files_are_read_again(ingest, directory, open_dataset):
    for index in range(3):
        (directory / f"blob{index}.vts").write_text("1\n2\n3\n")
    (directory / "blob1.sym.vts").write_text("3\n2\n1\n")
    ingest(directory, labels="vts")
    dataset = open_dataset()
    symmetric_truth = dataset.store.read(dataset["blob1"].entry.extras["mirrored_truth"])
    assert list(symmetric_truth.arrays["vertices"]) == [2, 1, 0]
    (directory / "blob1.vts").write_text("5\n6\n7\n")
    (directory / "blob1.sym.vts").unlink()
    (directory / "blob2.vts").write_text("1\n2\n")
    report = ingest(directory)
    assert list(open_dataset()["blob1"].truth.vertices) == [4, 5, 6]
    assert open_dataset()["blob1"].entry.extras == {}
    assert "has 2 lines, but that of the reference blob0 has 3" in report.failures[0].reason
    ingest(directory, labels="none")
    assert (
        get_entry_values(open_dataset(), "truth") == get_entry_values(open_dataset(), "space") == [None] * 3
    )


def test_one_based_txt_labels_are_rejected(ingest, directory):
    for index, base in enumerate([0, 1, 0]):
        np.savetxt(directory / f"blob{index}.txt", base + np.arange(42), "%d")
    (failure,) = ingest(directory, labels="txt").failures
    assert failure.name == "blob1"
    assert "count from 1" in failure.reason


@pytest.mark.parametrize("units", [None, "mm"])
def test_depth_image_becomes_a_raster_mesh_in_metres(ingest, open_dataset, tmp_path, units):
    Image.fromarray(np.full((11, 11), 2000, np.uint16)).save(tmp_path / "wall.png")
    ingest(tmp_path / "wall.png", intrinsics=[[20, 0, 5], [0, 20, 5], [0, 0, 1]], units=units)
    record = open_dataset()["wall"]
    assert len(record.shape.faces) == 200
    assert record["surface"].area == pytest.approx(1.0)
    assert record.placement == Placement(1.0)
    assert ingest(tmp_path / "wall.png").commit == open_dataset().commit


def test_new_branch_starts_from_main_and_does_not_change_it(ingest, directory, open_dataset):
    main = ingest(directory).commit
    assert ingest(directory, branch="same").commit == open_dataset("d@same").commit == main
    ingest(write_blobs(directory, 1, first=3), branch="more")
    assert (len(open_dataset()), len(open_dataset("d@more"))) == (3, 4)


def test_entries_contain_no_local_path(ingest, directory, open_dataset, tmp_path):
    ingest(directory)
    assert str(tmp_path).encode() not in open_dataset()["blob0"].entry.encode()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ops": "eigenbases"}, "Did you mean 'eigenbasis'"),
        ({"models": "nonesuch"}, "unknown model"),
        ({"labels": "vtx"}, "Did you mean 'vts'"),
        ({"reference": "blob1"}, r"needs \W+labels"),
        ({"scale": "big"}, "unknown scale"),
        ({"split": "train=0:4"}, "past the end"),
        ({"workers": 2}, "not both"),
        ({"dataset": ".hidden"}, "cannot name a dataset"),
        ({"dataset": "d@a", "branch": "b"}, "different branches"),
    ],
)
def test_usage_error_creates_no_store(ingest, directory, tmp_path, options, message):
    with pytest.raises(UsageError, match=message):
        ingest(directory, **options)
    assert not (tmp_path / "store").exists()
