"""Rewriting the Python parameters in a message as command-line flags."""

import ast
import re
import shlex

import click

_BACKTICKED_PARAMETER = re.compile(r"`(\w+)(?:=([^`\n]+))?`")


def rewrite_parameters(message: str, context: click.Context | None = None) -> str:
    """Replace each backticked parameter of the running command with its command-line form.

    `units` becomes --units, `scale="area"` becomes --scale area, `overwrite=True` becomes --overwrite, and a
    positional argument becomes its metavar. Any other backticked text is unchanged.

    Args:
        message: An error message, a failure reason or a warning.
        context: Any context of the running invocation. Defaults to the current one.
    """
    root = (context or click.get_current_context()).find_root()
    assert isinstance(root.command, click.Group)
    command = root.command.commands.get(root.invoked_subcommand or "", root.command)

    def rewrite_match(match: re.Match[str]) -> str:
        parameter = next((item for item in command.get_params(root) if item.name == match[1]), None)
        return match[0] if parameter is None else _format_parameter(parameter, match[2])

    return _BACKTICKED_PARAMETER.sub(rewrite_match, message)


def _format_parameter(parameter: click.Parameter, source: str | None) -> str:
    """Return the command-line form of `parameter`, with the value whose Python source is `source`."""
    is_option = isinstance(parameter, click.Option)
    flag = max(parameter.opts, key=len) if is_option else parameter.human_readable_name.strip("[].")
    try:
        value = True if source is None else ast.literal_eval(source)
    except (SyntaxError, ValueError, TypeError):
        # A placeholder, as in `scale=FACTOR`.
        return f"{flag} {source}"
    if value is None or isinstance(value, bool):
        return flag if value else f"no {flag}"
    words = list(map(str, value if isinstance(value, list | tuple) else [value]))
    words = words if parameter.multiple else [",".join(words)]
    return " ".join(f"{flag} {shlex.quote(word)}" for word in words)
