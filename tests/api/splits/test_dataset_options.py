"""A shape that is added to a dataset takes the dataset's options."""

from dataclasses import replace

import numpy as np
import pytest

import shape_engine as se
from shape_engine.errors import UsageError
from shape_engine.ops.core.normalization import Placement
from tests.support.shapes import make_blob, write_off


def write_symmetry(workspace, label_count):
    np.savetxt(path := workspace.directory / "symmetry.txt", np.arange(label_count)[::-1], "%d")
    return path


def test_shape_added_by_path_or_from_another_directory_takes_the_options(workspace):
    options = {"labels": "identity", "scale": "diameter", "max_vertices": 100}
    directory = workspace.write_blobs("first", [0], subdivisions=2)
    workspace.ingest(directory, symmetry=write_symmetry(workspace, 162), **options)
    workspace.ingest(workspace.write_blobs("first", [1], subdivisions=2) / "blob1.off")
    workspace.ingest(workspace.write_blobs("second", [2], subdivisions=2))
    expected, *added = (record.entry for record in workspace.open_dataset().values())
    for entry in added:
        assert (entry.placement, entry.space) == (expected.placement, "identity:blob0:162")
        assert entry.extras == expected.extras and "mirrored_truth" in entry.extras


def test_new_family_takes_the_scale_but_not_the_symmetry(workspace):
    symmetry = write_symmetry(workspace, 42)
    workspace.ingest(workspace.write_blobs("cats", [0]), labels="identity", symmetry=symmetry, scale="none")
    workspace.ingest(workspace.write_blobs("dogs", [1]), labels="identity", reference="blob1")
    entry = workspace.open_dataset()["blob1"].entry
    assert (entry.placement.scale, entry.extras) == ("none", {})


def test_option_that_the_dataset_disagrees_about_is_required(workspace):
    workspace.ingest(workspace.write_blobs("a", [0]), scale="none")
    workspace.ingest(workspace.write_blobs("b", [1]), scale="diameter")
    with pytest.raises(UsageError, match=r"differ in `scale` or `units` \(diameter, none\)"):
        workspace.ingest(workspace.write_blobs("c", [2]))
    workspace.ingest(workspace.directory / "c", scale="none")


def test_added_and_changed_shapes_keep_the_normalization_that_an_earlier_release_stored(workspace):
    directory, stored = workspace.write_blobs("shapes", [0]), Placement(0.001)
    workspace.ingest(directory, units="mm")
    change = {"blob0": lambda entry: replace(entry, placement=stored, operators={})}
    se.open(workspace.store).commit("d", change, message="Store what the first release did")
    workspace.ingest(workspace.write_blobs("more", [1]))
    write_off(directory / "blob0.off", make_blob(2, 1))
    workspace.ingest(directory, units="mm")
    assert [record.placement for record in workspace.open_dataset().values()] == [stored, stored]
