"""The examples in the manual and in the commands' help: finding, parsing and running them."""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

import click
from click.testing import CliRunner

from shape_engine.cli.main import main

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Blocks in any other language, such as console, are for what cannot run in a test.
RUNNABLE = ("sh", "python", "toml")
_FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


class Block(NamedTuple):
    language: str
    code: str
    line: int


def find_code_blocks(page):
    text = page.read_text()
    return [Block(*match.groups(), text.count("\n", 0, match.start(2))) for match in _FENCE.finditer(text)]


def extract_prose(page):
    return _FENCE.sub("", page.read_text())


def find_engine_commands(text):
    """The arguments of each `engine` command in some lines of shell."""
    commands = re.findall(
        r"(?:^ *(?:\$ )?engine| -m shape_engine) (.*)", text.replace("\\\n", ""), re.MULTILINE
    )
    return [shlex.split(command, comments=True) for command in commands]


def parse_command(words):
    """Raises a usage error unless the command takes these arguments."""
    name, command, rest = main.resolve_command(click.Context(main), words)
    try:
        command.make_context(name, rest)
    except click.exceptions.Exit as exit_error:
        assert exit_error.exit_code == 0


def run_block(page, block, namespace):
    """Shell runs line by line, and TOML as settings. Python that starts with `# NAME.py` is that file."""
    if block.language == "sh":
        for line in block.code.replace("\\\n", "").splitlines():
            if words := shlex.split(line, comments=True):
                assert words[0] == "engine", f"fence {line!r} as console"
                _run_engine(*words[1:])
    elif block.language == "toml":
        Path("settings.toml").write_text(block.code)
        _run_engine(
            "train", "--dataset", "bodies", "--config", "settings.toml", "--out", f"runs/{block.line}"
        )
    elif file_match := re.match(r"# (\w+\.py)\n", block.code):
        Path(file_match[1]).write_text(block.code)
    else:
        exec(compile("\n" * block.line + block.code, page, "exec"), namespace)


def _run_engine(*words):
    assert not any(word.startswith(("/", "~", "..")) for word in words), "examples stay in their directory"
    result = CliRunner().invoke(main, ["--debug", *words], catch_exceptions=False)
    assert result.exit_code == 0, f"engine {shlex.join(words)}\n{result.output}"
