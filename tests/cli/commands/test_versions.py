"""log, diff, tag, branch, merge, rm, copy, verify and gc, on a copy of the checked-in store."""

from tests.support.command_line import run_cli
from tests.support.stores import flip_bit, get_chunk_path


def list_names(dataset):
    return [row["name"] for row in run_cli(f"ls {dataset} --json")]


def test_branch_is_changed_compared_and_merged():
    run_cli("branch blobs@v1 work")
    assert "--force" in run_cli("rm blobs@work blob0", 1)
    assert "Shapes removed: 1" in run_cli("rm blobs@work 'b*1'")
    assert "Operators removed: 1" in run_cli("rm blobs@work --op eigenbasis:k=4")
    changed, removed = run_cli("diff blobs@v1 blobs@work --json")["shapes"]
    assert (changed["name"], changed["removed"][0][:10], changed["added"]) == ("blob0", "eigenbasis", [])
    assert (removed["name"], removed["status"]) == ("blob1", "removed")
    assert "0 added, 1 changed, 0 removed" in run_cli("diff blobs@work")
    assert "Merged" in run_cli("merge blobs@work -m Cleanup")
    assert list_names("blobs") == ["blob0", "stray"]
    (newest,) = run_cli("log blobs -n 1 --json")
    assert (newest["message"], newest["refs"], len(newest["parents"])) == ("Cleanup", ["main"], 2)
    assert "numpy" in run_cli("log blobs --verbose")
    run_cli("branch blobs work --delete")
    assert list(run_cli("branch blobs --json")) == ["extra", "main"]


def test_tag_moves_only_with_force():
    tags = run_cli("tag blobs --json")
    assert "exists already" in run_cli("tag blobs v1", 1)
    assert "is a branch" in run_cli("tag blobs extra", 2)
    assert "is immutable" in run_cli("rm blobs@v1 blob1", 2)
    assert "has tags" in run_cli("rm blobs --all", 1)
    assert run_cli("tag blobs --json") == tags
    assert run_cli("tag blobs v1 --force --json") != tags


def test_removed_dataset_is_recoverable_until_gc():
    assert "--all" in run_cli("rm blobs", 2)
    assert "--force" in run_cli("branch blobs main -d", 2)
    head = run_cli("rm blobs --all --force --json")["before"]["main"]
    assert "blobs" not in run_cli("ls")
    assert run_cli("gc --json")["objects"] == 0
    run_cli(f"branch blobs@{head[:8]} main")
    assert list_names("blobs") == ["blob0", "blob1", "stray"]
    run_cli("rm blobs --all")
    assert "Would free" in run_cli("gc --grace 0 --dry-run")
    assert run_cli("gc --grace 0 --json")["objects"] > 0
    run_cli(f"ls blobs@{head}", 1)
    assert "--grace is '7'; expected a duration" in run_cli("gc --grace 7", 2)


def test_copy_and_verify(store):
    assert run_cli("copy blobs backup --json")["objects"] > 0
    assert "Sent 0 objects" in run_cli("copy --dataset blobs --to backup")
    assert "none damaged" in run_cli("verify --store backup")
    flip_bit(store, get_chunk_path(store.dataset("blobs")["blob1"].entry.operators["surface"].object))
    assert "surface of blob1" in run_cli("verify", 1)
    assert "none damaged" in run_cli("verify many")
    assert "repaired" in run_cli("verify blobs --backup backup")
