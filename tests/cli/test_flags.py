"""Backticked Python parameters in messages are printed as the flags of the running command."""

import json

import pytest

from shape_engine import api
from shape_engine.errors import EngineError, ShapeError, UsageError
from shape_engine.ingest.coordinator import ComputeReport
from shape_engine.ingest.jobs import Failure
from tests.support.command_line import invoke_cli

INGEST = "ingest a.off --dataset d"


@pytest.fixture
def invoke_with_error(monkeypatch):
    def invoke_failing_command(command_line, error):
        def raise_error(*_, **__):
            raise error

        monkeypatch.setattr(api, command_line.split()[0], raise_error)
        return invoke_cli(command_line)

    return invoke_failing_command


@pytest.mark.parametrize(
    ("command_line", "message", "expected"),
    [
        (INGEST, "give `units` or `max_vertices`", "give --units or --max-vertices"),
        (INGEST, "`scale=\"area\"`, `scale='none'`", "--scale area, --scale none"),
        (INGEST, "`scale=0.5` or `scale=FACTOR`", "--scale 0.5 or --scale FACTOR"),
        (INGEST, "`ops`, `models`, `store`", "--op, --for, --store"),
        (INGEST, '`ops=["hks:k=4", "wks"]`', "--op hks:k=4 --op wks"),
        (INGEST, '`metadata="my table.csv"`', "--metadata 'my table.csv'"),
        (INGEST, "`sources` is empty, with `labels=None`", "SOURCE is empty, with no --labels"),
        ("view a.off", "`base=1`, `base=0`, `field`, `onto`", "--base 1, --base 0, --field, B"),
        ("export --dataset d --out o", "`overwrite=True`, `overwrite=False`", "--overwrite, no --overwrite"),
        ("copy d other", '`name="d@incoming"`', "--as d@incoming"),
        ("rm d", "`everything=True`, `dataset`", "--all, --dataset"),
        ("merge d@b", "`message`", "--message"),
        ("derive cuts --dataset d --to e", "`splits`, `removed=(0.3, 0.5)`", "--split, --removed 0.3,0.5"),
    ],
)
def test_parameters_become_flags(invoke_with_error, command_line, message, expected):
    assert invoke_with_error(command_line, EngineError(message)).stderr == f"Error: {expected}\n"


@pytest.mark.parametrize(
    "message",
    [
        "run `engine compute --op hks:k=4`, then `git lfs pull`",
        "`overwrite=True` and `steps` belong to other commands",
        "units and scale=2 have no backticks",
        "`scale factor`, `units.txt`, `` and an unpaired `units",
    ],
)
def test_other_text_is_unchanged(invoke_with_error, message):
    assert invoke_with_error(INGEST, EngineError(message)).stderr == f"Error: {message}\n"


@pytest.mark.parametrize(("error_class", "exit_code"), [(UsageError, 2), (ShapeError, 1), (OSError, 1)])
def test_exit_code_depends_on_the_error_class(invoke_with_error, error_class, exit_code):
    result = invoke_with_error(INGEST, error_class("`units`"))
    assert (result.exit_code, result.stderr) == (exit_code, "Error: --units\n")


def test_debug_raises_the_original_error(invoke_with_error):
    error = UsageError("`units`")
    assert invoke_with_error(f"{INGEST} --debug", error).exception is error
    assert str(error) == "`units`"


def test_failure_reasons_are_rewritten_but_shape_names_are_not(monkeypatch):
    failure = Failure("`units`", "a.off", "raise `max_vertices`")
    monkeypatch.setattr(api, "ingest", lambda **_: ComputeReport("d", None, (), 0, 0, 0, 0, (failure,), ()))
    result = invoke_cli(f"{INGEST} --json")
    assert (result.exit_code, result.stderr) == (1, "Failed: `units` (a.off): raise --max-vertices\n")
    expected = {"name": "`units`", "file": "a.off", "reason": "raise --max-vertices"}
    assert json.loads(result.stdout)["failures"] == [expected]
