"""The `models` command."""

from typing import TYPE_CHECKING

import click

from .... import api
from ...decorators import make_command
from ...output import print_json

if TYPE_CHECKING:
    from ....api.inspection.models import ModelInfo


@make_command("engine models", "engine models monet")
@click.argument("names", nargs=-1, metavar="[MODEL]...")
def models(names: tuple[str, ...], store: str | None, as_json: bool) -> None:
    """List the models with the operators that each needs, or describe some in detail."""
    if as_json:
        print_json(api.models(*names))
        return
    for model in api.models(*names):
        click.echo(
            f"{click.style(model.name, bold=True)}  {model.summary}{' (the default)' * model.is_default}"
        )
        if names:
            _print_details(model)
        else:
            click.echo("    needs " + "  ".join([*model.inputs, *model.operators.values()]))
    if not names:
        click.echo("\nTrain one with `engine train --model MODEL`. `engine models MODEL` describes one.")


def _print_details(model: "ModelInfo") -> None:
    lines = [("inputs", "  ".join(model.inputs) or "none")]
    lines += [(f"operator {name}", spec_string) for name, spec_string in model.operators.items()]
    for task, values in model.options.items():
        lines.append((f"task {task}", ", ".join(f"{name} = {value}" for name, value in values.items())))
    lines += [(name, str(value)) for name, value in model.settings.items()]
    click.echo("".join(f"    {name:<22}{text}".rstrip() + "\n" for name, text in lines))
