"""Copies follow their parents, and a run is scored only on shapes that were held out from it."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

import shape_engine as se
from shape_engine.errors import EngineError
from shape_engine.samples import write_bodies

FORWARD, REVERSED = "train=0:2,test=2:", "test=0:2,train=2:"


@pytest.fixture
def directory(workspace):
    return workspace.write_blobs("shapes", range(4))


def list_copies(*seeds, number=0):
    return [f"blob{seed}_noise_{number}" for seed in seeds]


def set_stored_splits(workspace, splits, dataset="d"):
    """Change splits as a merge or an earlier release does, without updating any copies."""
    changes = {name: lambda entry, split=split: replace(entry, split=split) for name, split in splits.items()}
    se.open(workspace.store).commit(dataset, changes, message="Set splits")


def reverse_stored_splits(workspace):
    set_stored_splits(workspace, {"blob0": "test", "blob1": "test", "blob2": "train", "blob3": "train"})


def test_splitting_the_parent_updates_copies_and_their_copies(workspace, directory):
    workspace.ingest(directory, labels="identity")
    workspace.derive()
    workspace.derive("copies", "nested")
    workspace.ingest(directory, split=FORWARD)
    assert workspace.sample_names("d", "copies") == {"blob0", "blob1", *list_copies(0, 1)}
    for name in "copies", "nested":
        assert list(workspace.get_splits(name).values()) == ["train", "train", "test", "test"]


def test_copy_follows_a_parent_split_that_was_not_propagated(workspace, directory):
    workspace.ingest(directory, labels="identity", split=FORWARD)
    workspace.derive()
    se.api.tag("copies", "v1", store=workspace.store)
    reverse_stored_splits(workspace)
    assert workspace.list_training_names("copies") == list_copies(2, 3)
    assert workspace.sample_names("copies") == set(list_copies(2, 3))
    assert workspace.sample_names("d", "copies@v1") == {"blob2", "blob3", *list_copies(2, 3)}
    assert workspace.list_training_names("copies@v1") == list_copies(0, 1)
    workspace.derive("copies", "nested", splits="train")
    assert list(workspace.open_dataset("nested")) == [f"{name}_noise_0" for name in list_copies(2, 3)]


def test_copy_follows_the_branch_that_it_was_derived_from(workspace, directory):
    workspace.ingest(directory, split=FORWARD)
    se.api.branch("d", "other", store=workspace.store)
    workspace.derive("d@other")
    workspace.ingest(directory, split=REVERSED, reassign_splits=True)
    assert workspace.list_training_names("copies") == list_copies(0, 1)
    workspace.ingest(directory, split="train=0:1,test=1:", reassign_splits=True, branch="other")
    assert workspace.list_training_names("copies") == list_copies(0)


def test_copy_with_outdated_labels_is_omitted_even_after_deriving_fewer_copies(workspace, directory):
    for seed in range(4):
        np.savetxt(directory / f"blob{seed}.txt", np.arange(42), "%d")
    workspace.ingest(directory, labels="txt", split=FORWARD)
    workspace.derive(copies=2)
    np.savetxt(directory / "blob1.txt", np.arange(42)[::-1], "%d")
    workspace.ingest(directory)
    current = {*list_copies(0), *list_copies(0, number=1)}
    assert workspace.sample_names("copies") == current
    workspace.derive(copies=1)
    assert workspace.sample_names("copies") == {*current, *list_copies(1)}


def test_copies_of_a_removed_or_rescaled_parent_are_omitted(workspace, directory):
    workspace.ingest(directory)
    workspace.derive()
    se.api.rm("d", "blob3", store=workspace.store)
    assert workspace.list_training_names("copies") == list_copies(0, 1, 2)
    workspace.ingest(directory, scale="none")
    workspace.derive(to="current")
    with pytest.raises(EngineError, match=r"omits 4 .* run `engine derive` again"):
        workspace.train(["current", "copies"])


def test_copies_keep_their_splits_without_the_parent_dataset_and_follow_its_replacement(workspace, directory):
    workspace.ingest(directory, split=FORWARD)
    workspace.derive()
    se.api.rm("d", everything=True, store=workspace.store)
    assert workspace.list_training_names("copies") == list_copies(0, 1)
    workspace.ingest(directory, split=REVERSED)
    assert workspace.list_training_names("copies") == list_copies(2, 3)


def test_geometry_that_any_source_holds_out_is_not_trained_on(workspace, directory):
    workspace.ingest(directory, labels="identity", split=FORWARD)
    workspace.ingest(directory, "unsplit", labels="identity")
    workspace.derive("unsplit")
    assert workspace.sample_names("unsplit", "copies", "d") == {"blob0", "blob1", *list_copies(0, 1)}


def test_duplicate_that_an_earlier_release_stored_is_not_trained_on(workspace, directory):
    shutil.copy(directory / "blob0.off", directory / "renamed.off")
    workspace.ingest(directory)
    set_stored_splits(workspace, {"blob0": "train", "blob1": "train", "renamed": "test"})
    assert workspace.list_training_names("d") == ["blob1"]
    workspace.ingest(directory, scale="none")


@pytest.mark.parametrize("has_provenance", [True, False])
def test_eval_rejects_shapes_that_the_run_trained_on(workspace, directory, has_provenance):
    workspace.ingest(directory, labels="identity", split=FORWARD)
    run = workspace.train("d")
    if not has_provenance:
        (run.directory / "shapes.json").unlink(missing_ok=True)
    workspace.ingest(
        workspace.write_blobs("renamed", range(4), "x{}.off"), "other", split=REVERSED, labels="identity"
    )
    workspace.derive("other")
    for dataset in "other", "copies":
        with pytest.raises(EngineError, match=r"trained on 2 of the 2 shapes in the split 'test' .*: x0"):
            workspace.evaluate(run, dataset)
    with pytest.raises(EngineError, match="trained on 2 of the 2"):
        se.api.report(run, workspace.directory / "report.html", dataset="other", store=workspace.store)
    for split in "train", "all":
        protocol = workspace.evaluate(run, split=split).summary()["protocol"]
        assert protocol.endswith("includes 2 shapes that the run was trained on")
    assert "includes" not in workspace.evaluate(run).summary()["protocol"]


def test_eval_rejects_validation_shapes_as_test_shapes_without_the_training_store(workspace, directory):
    workspace.ingest(directory, labels="identity", split="train=0:2,val=2:")
    run = workspace.train("d")
    assert workspace.evaluate(run, split="val").summary()["pairs"] == 1
    shutil.rmtree(workspace.store)
    workspace.ingest(directory, labels="identity", split=FORWARD)
    with pytest.raises(EngineError, match="validated on 2 of the 2"):
        workspace.evaluate(run.directory, "d")


def test_run_on_copies_keeps_the_splits_that_it_began_with(workspace, directory):
    workspace.ingest(directory, labels="identity", split=FORWARD)
    workspace.derive()
    reverse_stored_splits(workspace)
    run = workspace.train("copies")
    workspace.ingest(directory, split=FORWARD, reassign_splits=True)
    assert [(score.target, score.source) for score in workspace.evaluate(run).scores] == [
        (*list_copies(0, 1),)
    ]
    with pytest.raises(EngineError, match="trained on 2 of the 2"):
        workspace.evaluate(run, "d")


def test_packaged_run_is_not_scored_on_the_sample_bodies_that_it_trained_on(workspace):
    workspace.ingest(write_bodies(workspace.directory / "bodies")[:2], labels="identity", split="test")
    with pytest.raises(EngineError, match="trained on 2 of the 2"):
        workspace.evaluate("humans", "d")
