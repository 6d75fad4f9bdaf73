"""Running the `engine` command in this process."""

import json
import shlex

from click.testing import CliRunner

from shape_engine.cli.main import main


def invoke_cli(command_line, **options):
    """Return click's result. `options` are those of `CliRunner.invoke`."""
    return CliRunner().invoke(main, shlex.split(command_line), **options)


def run_cli(command_line, exit_code=0):
    """Assert the exit code, and return the parsed result of a successful --json command, else the output."""
    result = invoke_cli(command_line)
    assert result.exit_code == exit_code, result.output
    return json.loads(result.stdout) if exit_code == 0 and "--json" in command_line else result.output
