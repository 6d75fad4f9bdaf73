"""The conventions that every command follows."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import click
import pytest

from shape_engine import api
from shape_engine.cli.main import HELP_SECTIONS, main
from tests.support.clusters import ENGINE
from tests.support.command_line import invoke_cli
from tests.support.docs import find_engine_commands, parse_command
from tests.support.shapes import make_blob, write_off
from tests.support.stores import FORMAT_1

every_command = pytest.mark.parametrize("name", main.commands)


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(FORMAT_1, "shapes.store")
    write_off(tmp_path / "a.off", make_blob(0, 1))


def test_main_help_lists_every_command_once():
    assert sorted(name for names in HELP_SECTIONS.values() for name in names) == sorted(main.commands)
    output = invoke_cli("--help").output
    assert all(f"\n  {name} " in output for name in main.commands)


@every_command
def test_command_has_a_module_of_its_name_in_the_cli_and_the_api(name):
    callback = main.commands[name].callback
    assert callback.__module__.endswith(f".{name}")
    assert getattr(api, callback.__name__).__module__ == callback.__module__.replace("cli.commands", "api")


@every_command
def test_help_has_examples_that_parse(name):
    examples = find_engine_commands(invoke_cli(f"{name} --help").output.partition("Example")[2])
    assert examples
    for words in examples:
        assert words[0] == name
        parse_command(words)


@every_command
def test_shared_options_are_accepted(name):
    command = main.commands[name]
    flags = {flag for parameter in command.get_params(click.Context(command)) for flag in parameter.opts}
    assert {"--store", "--json", "--debug"} <= flags


@pytest.mark.parametrize(
    ("line", "exit_code", "suggestion"),
    [
        ("trian", 2, "train"),
        ("ls --stor x", 2, "--store"),
        ("show blbos", 1, "blobs"),
        ("show blobs@v11", 1, "v1"),
        ("show blobs blobb0", 1, "blob0"),
        ("compute --dataset blbos --op hks", 1, "blobs"),
        ("derive cuts --dataset blbos --to parts", 1, "blobs"),
        ("train --dataset blbos --out run", 1, "blobs"),
        ("eval wks --dataset blbos", 1, "blobs"),
        ("export --dataset blbos --out arrays", 1, "blobs"),
        ("search a.off --dataset blbos", 1, "blobs"),
        ("tag blbos v2", 1, "blobs"),
        ("ops eigenbases", 2, "eigenbasis"),
        ("compute --dataset blobs --op eigenbases", 2, "eigenbasis"),
        ("view a.off --field curvture", 2, "curvature"),
        ("compute --dataset blobs --op charts:raduis=0.1", 2, "radius"),
        ("compute --dataset blobs --op laplacian:method=robsut", 2, "robust"),
        ("derive range-map --dataset blobs --to scans", 2, "range-maps"),
        ("derive cuts --dataset blobs --to parts --remove 0.3", 2, "--removed"),
        ("models monnet", 2, "monet"),
        ("ingest a.off --dataset new --for monnet", 2, "monet"),
        ("ingest a.off --dataset new --labels identiy", 2, "identity"),
        ("train --dataset blobs --out run --model difusion", 2, "diffusion"),
        ("train --dataset blobs --out run --task retreival", 2, "retrieval"),
        ("match a.off a.off --out map.txt --refine zoomot", 2, "zoomout"),
        ("eval wkss --dataset blobs", 1, "wks"),
    ],
)
def test_mistyped_name_suggests_the_nearest(line, exit_code, suggestion):
    result = invoke_cli(line)
    assert (result.exit_code, result.stdout) == (exit_code, "")
    assert f"'{suggestion}'" in result.stderr.partition("Did you mean")[2], result.stderr


def get_completions(line):
    words = line.split(" ")
    environment = {"_ENGINE_COMPLETE": "bash_complete", "COMP_WORDS": line, "COMP_CWORD": str(len(words) - 1)}
    result = invoke_cli("", env=environment, prog_name="engine")
    assert result.exit_code == 0
    return [item.removeprefix("plain,") for item in result.stdout.split()]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("engine tr", ["train"]),
        ("engine train --mi", ["--minutes"]),
        ("engine show ", ["blobs", "many"]),
        ("engine train --dataset b", ["blobs"]),
        ("engine log blobs@v", ["blobs@v1"]),
        ("engine show --store nowhere ", []),
        ("engine compute --op eig", ["eigenbasis"]),
        ("engine ops wk", ["wks"]),
        ("engine ingest --for mon", ["monet"]),
        ("engine train --model gcnn-", ["gcnn-retrieval"]),
        ("engine train --task r", ["retrieval"]),
        ("engine ingest --labels i", ["identity"]),
        ("engine derive ra", ["range-maps"]),
        ("engine eval --refine z", ["zoomout"]),
        ("engine eval ru", ["file,ru"]),
        ("engine ingest me", ["file,me"]),
    ],
)
def test_completion(line, expected):
    assert get_completions(line) == expected


def test_documented_bash_completion_works():
    script = """
        eval "$(_ENGINE_COMPLETE=bash_source engine)"
        COMP_WORDS=(engine show bl) COMP_CWORD=2
        _engine_completion engine && echo "${COMPREPLY[@]}"
    """
    path = os.pathsep.join([str(Path(*ENGINE).parent), os.environ["PATH"]])
    result = subprocess.run(["bash", "-c", script], env=os.environ | {"PATH": path}, capture_output=True)
    assert (result.stdout, result.stderr) == (b"blobs\n", b"")


@pytest.mark.parametrize("line", ["ops", "models", "verify", "copy blobs copy.store"])
def test_output_is_plain_off_a_terminal(line):
    result = invoke_cli(line, env={"FORCE_COLOR": "1", "TERM": "xterm-256color"})
    assert result.exit_code == 0
    assert result.output.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("line", "forbidden"),
    [
        ("--help", {"numpy", "rich", "logging"}),
        ("train --help", {"numpy", "rich"}),
        ("ls", {"scipy", "zarr"}),
        ("show blobs", {"scipy", "zarr"}),
    ],
)
def test_quick_commands_import_nothing_heavy(line, forbidden):
    command = [sys.executable, "-X", "importtime", "-m", "shape_engine", *line.split()]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {row.rpartition(" ")[2] for row in log.splitlines()}
    assert "click" in imported
    assert not imported & (forbidden | {"torch", "numba", "dask", "matplotlib", "pyvista", "boto3"})
