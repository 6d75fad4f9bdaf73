"""Ctrl-C, sent to the whole foreground group as a terminal does."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from shape_engine.cli.interruption import INTERRUPTED_EXIT_CODE
from shape_engine.train.runs.log import read_log
from tests.support.blobs import SMALL_TOML
from tests.support.clusters import ENGINE, filter_running, start_process, wait_until

# The eval command, with `api.evaluate` replaced by a body that creates the file `ready`.
_EVAL_SCRIPT = """
import contextlib, hashlib, pathlib, time
from shape_engine import api
from shape_engine.cli.main import main
def evaluate(**_):
    ready = pathlib.Path("ready").touch
    {}
api.evaluate = evaluate
main(["eval", "wks"])
"""


def run_and_interrupt(command, directory, is_ready):
    """Return the exit code and the last line of stderr, once every process of the command has exited."""
    options = {
        "cwd": directory,
        "stderr": subprocess.PIPE,
        "text": True,
        "start_new_session": True,
        # A shell's background job ignores SIGINT, and the child would inherit that.
        "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    }
    with start_process(command, **options) as process:
        wait_until(lambda: process.poll() is not None or is_ready())
        descendants = psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, signal.SIGINT)
        stderr = process.communicate(timeout=120)[1]
        wait_until(lambda: not filter_running(descendants))
    assert "Traceback" not in stderr
    assert stderr.count("Interrupted.") == 1
    return process.returncode, stderr.splitlines()[-1]


def test_demo_stops_its_workers(tmp_path):
    def is_computing():
        return any(tmp_path.glob("demo/shapes.store/objects/*/*"))

    exit_code, stderr = run_and_interrupt([*ENGINE, "demo"], tmp_path, is_computing)
    assert exit_code in (-signal.SIGINT, INTERRUPTED_EXIT_CODE)
    assert "Run the same command again" in stderr


def test_training_saves_its_last_step(blob_store, tmp_path):
    (tmp_path / "small.toml").write_text(SMALL_TOML)
    options = ["--store", blob_store, "--dataset", "blobs", "--config", "small.toml", "--steps", 10**6]
    command = [*ENGINE, "train", *options, "--out", "run"]
    exit_code, stderr = run_and_interrupt(command, tmp_path, lambda: read_log(tmp_path / "run"))
    assert exit_code in (-signal.SIGINT, INTERRUPTED_EXIT_CODE)
    assert "--resume" in stderr
    assert (tmp_path / "run" / "checkpoint.safetensors").exists()


@pytest.mark.parametrize(
    ("body", "exit_codes"),
    [
        (
            "try: ready(); time.sleep(600)\n    finally: raise ImportError",
            (-signal.SIGINT, INTERRUPTED_EXIT_CODE),
        ),
        (
            "with contextlib.suppress(KeyboardInterrupt): ready(); time.sleep(600)\n    time.sleep(600)",
            [INTERRUPTED_EXIT_CODE],
        ),
        (
            "ready(); hashlib.pbkdf2_hmac('sha256', b'', b'', 2**31 - 1)",
            (-signal.SIGINT, INTERRUPTED_EXIT_CODE),
        ),
    ],
    ids=["replaced by another error", "suppressed", "in native code"],
)
def test_library_cannot_prevent_the_exit(tmp_path, body, exit_codes):
    command = [sys.executable, "-c", _EVAL_SCRIPT.format(body)]
    exit_code, stderr = run_and_interrupt(command, tmp_path, (tmp_path / "ready").exists)
    assert exit_code in exit_codes
    assert stderr == "Interrupted. Run the same command to start again."


def test_windows_gets_the_documented_exit_code_without_posix_calls():
    script = """
import os, signal, sys
from shape_engine import api
from shape_engine.cli.main import main
def evaluate(**_):
    sys.platform = "win32"
    signal.raise_signal(signal.SIGINT)
api.evaluate = evaluate
signal.signal(signal.SIGINT, signal.default_int_handler)
del os.pipe, os.set_blocking, os.killpg, signal.pthread_kill, signal.pthread_sigmask
main(["eval", "wks"])
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr) == (
        130,
        "\nInterrupted. Run the same command to start again.\n",
    )
