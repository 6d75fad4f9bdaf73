"""The package's warnings on stderr."""

import io
import json
import logging
import re
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from shape_engine import api
from shape_engine.cli.main import main
from shape_engine.store.maintenance.garbage_collection import GcReport
from tests.support.command_line import invoke_cli

LOGGER = logging.getLogger("shape_engine.store.example")


class FakeTerminal(io.TextIOWrapper):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def logging_gc(monkeypatch):
    """Replaces `api.gc` with a function that logs from another thread while it reports progress."""

    def collect_garbage(progress, **_):
        progress("Collecting", 0, 2)
        LOGGER.info("hidden")
        with ThreadPoolExecutor(1) as pool:
            pool.submit(LOGGER.warning, "`grace` is short for %s", "[red]a\x1b[31m").result()
        progress("Collecting", 1, 2)
        return GcReport()

    monkeypatch.setattr(api, "gc", collect_garbage)


def test_warning_is_printed_once_on_stderr_with_flags_and_escapes():
    # A second invocation would print it twice if the first had left its handler installed.
    for _ in range(2):
        result = invoke_cli("gc --json")
        assert result.stderr == "Warning: --grace is short for [red]a\\x1b[31m\n"
        assert json.loads(result.stdout)["objects"] == 0


def test_warning_is_printed_on_its_own_line_above_the_progress_bar(monkeypatch):
    terminal = FakeTerminal(io.BytesIO(), encoding="utf-8", newline="", write_through=True)
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "100")
    main.main(["gc"], standalone_mode=False)
    # Erasing a line discards whatever was on it.
    lines = [line.rpartition("\x1b[2K")[2] for line in terminal.buffer.getvalue().decode().split("\n")]
    warning, bar, last = (re.sub(r"\x1b\[[\d;?]*[a-zA-Z]", "", line) for line in lines)
    assert (warning, last) == ("Warning: --grace is short for [red]a\\x1b[31m", "")
    assert bar.startswith("Collecting") and "1/2" in bar
