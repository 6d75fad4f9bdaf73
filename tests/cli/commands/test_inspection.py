"""ls and show, on a copy of the checked-in store."""

import subprocess
import sys

from tests.support.command_line import run_cli
from tests.support.stores import put_shapes


def test_ls():
    assert [(row["name"], row["shapes"], row["tags"]) for row in run_cli("ls --json")] == [
        ("blobs", 3, ["v1"]),
        ("many", 40, []),
    ]
    assert run_cli("ls blobs@v1").splitlines()[1].split()[:4] == ["blob0", "12", "20", "train"]
    assert [row["name"] for row in run_cli("ls --dataset blobs --split test --json")] == ["blob1"]
    assert "Did you mean 'test'" in run_cli("ls blobs --split tset", 1)
    assert "no store at" in run_cli("ls --store nowhere", 1)


def test_show():
    summary = run_cli("show blobs --json")
    assert (summary["shapes"], summary["splits"], summary["vertices"]) == (
        3,
        {"train": 1, "test": 1},
        [12, 13],
    )
    assert summary["operators"]["surface"]["shapes"] == 3
    assert summary["repairs"] == run_cli("show blobs stray --json")["repairs"] == {"unreferenced vertices": 1}
    assert "unreferenced vertices 1" in run_cli("show --dataset blobs")
    assert all(text in run_cli("show blobs blob0") for text in ("to unit area", "blob0.off", "eigenbasis:"))
    assert "Name a dataset" in run_cli("show", 2)
    assert "extra argument" in run_cli("show blobs blob0 blob1", 2)


def test_control_characters_from_a_store_are_escaped(store):
    put_shapes(store, {"red\x1b[31m": 1}, split="bell\a")
    for command in "ls d", "show d", "diff d", "log d":
        assert all(line.isprintable() for line in run_cli(command).splitlines())


def test_browsing_imports_nothing_heavy():
    code = (
        "import sys; from shape_engine.cli.main import main\n"
        "for words in ['ls'], ['show', 'blobs'], ['log', 'blobs']: main(words, standalone_mode=False)\n"
        "assert not {'boto3', 'distributed', 'numba', 'scipy', 'torch', 'zarr'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
