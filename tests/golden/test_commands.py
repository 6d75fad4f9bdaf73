"""Pins the keys and value types of every command's `--json` output.

To add a command or a variant, add `"ARGUMENTS": null` to commands.json and run this module with
`UPDATE_GOLDEN=1`. The arguments run in the `workspace` fixture's directory, in any order, so a command that
changes a dataset needs its own dataset or branch there. SCHEDULER is replaced by the cluster's address.
"""

import shlex

import pytest

import shape_engine as se
from shape_engine.cli.main import main
from tests.golden.support import (
    GoldenFile,
    create_torus,
    get_key_paths,
    get_stored_path,
    read_entries,
    run_json_command,
    write_class_table,
    write_ply,
)

COMMANDS = GoldenFile("commands.json")
CONFIG = """
model = "stack"
inputs = ["hks:k=16"]
steps = 1
points = 16
mixed_precision = false
"""


def create_corrupt_store(store, name):
    corrupt_store = store.with_name(name)
    se.api.copy("single", corrupt_store, store=store)
    digest = read_entries(corrupt_store, "single")["shape0"]["operators"]["surface"]["object"]["hash"]
    (get_stored_path(corrupt_store, "objects", digest) / "vertices/c.0.0").unlink()


@pytest.fixture(scope="module")
def workspace(tmp_path_factory, scheduler):
    directory = tmp_path_factory.mktemp("golden-commands")
    store = directory / "shapes.store"
    # The translations keep one geometry out of two splits.
    tori = [create_torus(variant=index % 4) for index in range(12)]
    sources = [
        write_ply(directory / f"shape{index}.ply", vertices + index // 4, faces)
        for index, (vertices, faces) in enumerate(tori)
    ]
    vertices, faces = create_torus()
    write_ply(directory / "repaired.ply", vertices, [*faces, faces[0]])
    (directory / "empty.ply").touch()
    (directory / "config.toml").write_text(CONFIG)
    (directory / "mirror.txt").write_text("".join(f"{label}\n" for label in reversed(range(len(vertices)))))
    # Existing sample files are kept, so the demo runs on these small meshes.
    for index in range(100):
        write_ply(directory / f"demo/bodies/body_{index:03}.ply", vertices + index // 80, faces)

    options = {"store": store, "scheduler": scheduler}
    reports = [
        se.api.ingest(
            sources,
            "tori",
            labels="identity",
            symmetry=directory / "mirror.txt",
            metadata=write_class_table(directory / "table.csv", [source.stem for source in sources]),
            split="train=0:4,val=4:8,test=8:12",
            ops=["hks:k=16"],
            **options,
        ),
        se.api.ingest(sources[8:10], "other", labels="identity", split="test=0:2", **options),
        se.api.ingest(directory / "repaired.ply", "repaired", **options),
        se.api.derive("cuts", "other", "parts", **options),
        *(se.api.ingest(sources[0], name, **options) for name in ("single", "extended", "removed")),
    ]
    assert not any(report.failures for report in reports)
    for task in "descriptor", "correspondence", "retrieval":
        config = directory / "config.toml"
        se.api.train("tori", directory / task, task=task, config=config, refine="none", **options)
    for arguments in (
        "tag tori v1",
        "branch tori without-shape",
        "branch tori without-operator",
        "branch tori merge-target",
        "branch tori merge-source",
        "rm tori@merge-source shape11",
        "tag single old-tag",
        "branch single old-branch",
    ):
        run_json_command(*arguments.split(), "--store", store)
    se.api.evaluate(directory / "descriptor", store=store, maps=directory / "maps")
    for name in "corrupt.store", "repair.store", "restore.store":
        create_corrupt_store(store, name)
    se.api.copy("single", directory / "gc.store", store=store)
    return directory


@pytest.mark.parametrize("command_line", COMMANDS.records)
def test_json_output_matches_record(command_line, workspace, scheduler, monkeypatch):
    monkeypatch.chdir(workspace)
    output = run_json_command(*shlex.split(command_line.replace("SCHEDULER", scheduler)))
    COMMANDS.assert_matches(command_line, get_key_paths(output))


def test_every_command_has_a_record():
    with main.make_context("engine", [], resilient_parsing=True) as context:
        commands = set(main.list_commands(context))
    assert not commands - {name.split()[0] for name in COMMANDS.records}, "add these to commands.json"
