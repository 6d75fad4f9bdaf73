"""How ingest assigns splits, and what it rejects."""

import os
import shutil

import pytest

import shape_engine as se
from shape_engine.errors import EngineError
from tests.support.command_line import run_cli

RANGES = "train=0:2,val=2:3,test=3:"


def run_ingest(workspace, arguments, exit_code=0):
    options = f"--dataset d --store {workspace.store} --scheduler {workspace.options['scheduler']}"
    return run_cli(f"ingest {arguments} {options}", exit_code)


def test_rerun_that_would_move_shapes_is_rejected_unless_reassigned(workspace):
    directory = workspace.write_blobs("shapes", range(2, 6))
    commit = workspace.ingest(directory, split=RANGES).commit
    workspace.write_blobs("shapes", range(2))
    output = run_ingest(workspace, f"{directory} --split {RANGES}", exit_code=1)
    assert "blob2 (train to val), blob3 (train to test), blob4 (val to test)" in output
    assert "--reassign-splits" in output and workspace.open_dataset().commit == commit
    run_ingest(workspace, f"{directory} --split {RANGES} --reassign-splits")
    assert list(workspace.get_splits().values()) == ["train", "train", "val", "test", "test", "test"]


def test_table_that_would_move_a_shape_or_clear_its_split_is_rejected(workspace):
    directory, table = workspace.write_blobs("shapes", range(2)), workspace.directory / "table.csv"
    workspace.ingest(directory, split="train=0:1,test=1:")
    for split, message in ("train", "test to train"), ("", "test to none"):
        table.write_text(f"name,split\nblob0,train\nblob1,{split}\n")
        with pytest.raises(EngineError, match=message):
            workspace.ingest(directory, metadata=table)


def test_shapes_outside_the_ranges_keep_their_split(workspace):
    directory = workspace.write_blobs("shapes", range(2))
    workspace.ingest(directory, split="train=0:1,test=1:")
    workspace.ingest(directory, split="train=0:1")
    assert workspace.get_splits() == {"blob0": "train", "blob1": "test"}


@pytest.mark.parametrize("split", [None, "train=0:1,test=1:2"])
def test_new_shape_of_a_split_dataset_needs_a_split(workspace, split):
    directory = workspace.write_blobs("shapes", range(2))
    workspace.ingest(directory, split="train=0:1,test=1:2")
    workspace.write_blobs("shapes", [2, 3])
    with pytest.raises(EngineError, match="2 new shapes would be in no split: blob2, blob3"):
        workspace.ingest(directory, split=split)
    workspace.ingest(directory / "blob2.off", split="val")
    workspace.ingest(directory / "blob3.off", split="none")
    workspace.ingest(directory, split=split)
    assert list(workspace.get_splits().values()) == ["train", "test", "val", None]


def test_renamed_file_cannot_enter_another_split(workspace):
    directory = workspace.write_blobs("shapes", range(2))
    commit = workspace.ingest(directory, split="train=0:1,test=1:").commit
    shutil.copy(directory / "blob0.off", directory / "renamed.off")
    report = se.api.ingest(directory, "d", split="train=0:1,test=1:", **workspace.options)
    assert [failure.name for failure in report.failures] == ["renamed"] and report.commit == commit
    assert "in test, but has the same geometry as blob0 in train" in report.failures[0].reason
    workspace.ingest(directory / "renamed.off", split="train")
    with pytest.raises(EngineError, match="same geometry as blob0"):
        workspace.ingest(directory / "renamed.off", split="test", reassign_splits=True)


def test_one_command_cannot_put_one_geometry_in_two_splits(workspace):
    directory = workspace.write_blobs("shapes", range(2))
    shutil.copy(directory / "blob0.off", directory / "copy.off")
    report = se.api.ingest(directory, "d", split="train=0:2,test=2:", **workspace.options)
    assert len(report.failures) == 1 and len({"blob0", "copy"} & set(workspace.get_splits())) == 1


def test_indices_follow_the_order_of_the_sources(workspace):
    first, second = workspace.write_blobs("z", [1, 3]), workspace.write_blobs("a", [0, 2])
    expected = {"blob1": "train", "blob3": "train", "blob0": "test", "blob2": "test"}
    workspace.ingest([first, second], split="train=0:2,test=2:")
    assert workspace.get_splits() == expected
    directory = workspace.write_blobs("all", range(4))
    workspace.ingest([directory / f"{name}.off" for name in expected], "listed", split="train=0:2,test=2:")
    assert workspace.get_splits("listed") == expected


def test_files_that_a_shell_expanded_are_in_natural_order(workspace):
    directory = workspace.write_blobs("shapes", [1, 2, 10])
    workspace.ingest(sorted(directory.iterdir()), split="train=0:2,test=2:")
    assert workspace.get_splits() == {"blob1": "train", "blob2": "train", "blob10": "test"}


@pytest.mark.parametrize(
    "sources", [["."], ["test", "val", "train"], ["*/off/*.off"], ["train/off", "val/off", "test/off"]]
)
def test_directories_name_the_splits(workspace, sources):
    for seed, split in enumerate(["test", "train", "val"]):
        workspace.write_blobs(f"data/{split}/off", [seed])
    workspace.ingest([workspace.directory / "data" / source for source in sources])
    splits = {name.split("/")[-1]: split for name, split in workspace.get_splits().items()}
    assert splits == {"blob0": "test", "blob1": "train", "blob2": "val"}


def test_directory_above_all_sources_names_no_split(workspace):
    workspace.ingest(workspace.write_blobs("test/shapes", [0]))
    assert workspace.get_splits() == {"blob0": None}


def test_ranges_may_hold_out_training_files_but_not_learn_from_test_files(workspace):
    train, test = workspace.write_blobs("data/train", [0, 1]), workspace.write_blobs("data/test", [2])
    with pytest.raises(EngineError, match=r"test/blob2 \(test to train\)"):
        workspace.ingest(train.parent, split="train=0:2,test=2:")
    commit = workspace.ingest([train, test], split="train=0:1,val=1:2").commit
    assert workspace.get_splits() == {"blob0": "train", "blob1": "val", "blob2": "test"}
    assert workspace.ingest([train, test]).commit == commit


def test_test_file_cannot_replace_a_training_shape_of_the_same_name(workspace):
    workspace.ingest(workspace.write_blobs("train", [0], "0.off"))
    with pytest.raises(EngineError, match=r"0 \(train to test\)"):
        workspace.ingest(workspace.write_blobs("test", [1], "0.off"))


def test_summary_counts_the_dataset_and_the_command_separately(workspace):
    directory = workspace.write_blobs("shapes", range(3))
    output = run_ingest(workspace, f"{directory} --split train=0:1,test=1:2")
    assert ": 3 shapes (1 train, 1 test, 1 in no split); operators" in output
    more = workspace.write_blobs("more", [3])
    output = run_ingest(workspace, f"{more} --split train")
    assert ": 4 shapes (2 train, 1 test, 1 in no split), 1 from this command; operators" in output
    summary = run_ingest(workspace, f"{more} --json")
    assert (summary["shapes"], summary["dataset_shapes"], summary["splits"]["train"]) == (1, 4, 2)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs FIFOs")
@pytest.mark.parametrize("is_expanded", [False, True])
def test_dangling_link_or_fifo_fails_only_itself_and_keeps_its_index(workspace, is_expanded):
    directory = workspace.write_blobs("shapes", [0, 4])
    (directory / "blob1.off").symlink_to("missing.off")
    os.mkfifo(directory / "blob2.off")
    (directory / "blob3.png").symlink_to("blob3.png")
    sources = sorted(directory.iterdir()) if is_expanded else directory
    report = se.api.ingest(sources, "d", split="train=0:4,test=4:", **workspace.options)
    assert [failure.name for failure in report.failures] == ["blob1", "blob2", "blob3"]
    assert [failure.reason for failure in report.failures[:2]] == [
        "No such file or directory",
        "this is not a file",
    ]
    assert workspace.get_splits() == {"blob0": "train", "blob4": "test"}
