"""The `ops` command."""

from typing import TYPE_CHECKING

import click

from .... import api
from ...decorators import make_command
from ...output import print_json, print_table

if TYPE_CHECKING:
    from ....api.inspection.ops import OperatorInfo, ParameterInfo


@make_command("engine ops", "engine ops eigenbasis")
@click.argument("kinds", nargs=-1, metavar="[OPERATOR]...")
def ops(kinds: tuple[str, ...], store: str | None, as_json: bool) -> None:
    """List the operators with their parameters and defaults, or describe some in detail."""
    if as_json:
        print_json(api.ops(*kinds))
        return
    for operator in api.ops(*kinds):
        click.echo(f"{click.style(operator.kind, bold=True)}  {operator.summary}")
        if kinds:
            _print_details(operator)
        elif defaults := [f"{item.name}={_format_default(item)}" for item in operator.parameters]:
            click.echo("    " + "  ".join(defaults))
    if not kinds:
        click.echo("\nWrite a spec as kind:name=value,name=value. `engine ops KIND` describes one.")


def _format_default(parameter: "ParameterInfo") -> str:
    from ....ops.core.parameters import format_value

    return "(unset)" if parameter.default in (None, ()) else format_value(parameter.default)


def _print_details(operator: "OperatorInfo") -> None:
    click.echo(f"\n{operator.description}\n" if operator.description else "")
    rows = [
        (
            item.name,
            _format_default(item),
            item.meaning + (f" ({'|'.join(item.choices)})" if item.choices else ""),
        )
        for item in operator.parameters
    ]
    if rows:
        print_table(("parameter", "default", "meaning"), rows)
        click.echo()
    click.echo(f"Needs: {', '.join(operator.needs) or 'only the shape'}")
    click.echo(f"Result: {', '.join(operator.fields)}\n{operator.result}\n")
