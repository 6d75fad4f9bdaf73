"""The `rm` command."""

from typing import Any

import click

from .... import api
from ...decorators import add_dataset_argument, make_command
from ...output import print_json, print_line, print_refs


@make_command("engine rm faust 'tr_reg_09*'", "engine rm faust --op eigenbasis:k=300")
@add_dataset_argument("DATASET[@BRANCH] [SHAPE]...", "shapes", variadic=True)
@click.option("--op", "ops", multiple=True, metavar="SPEC", help="Remove this operator, not the shapes.")
@click.option("--all", "everything", is_flag=True, help="Remove the whole dataset, with all its branches.")
@click.option("--force", is_flag=True, help="Remove even a tagged dataset, or a reference shape.")
def rm(dataset: str, ops: tuple[str, ...], as_json: bool, **arguments: Any) -> None:
    """Remove shapes (names or patterns), operators or a dataset. Only gc frees the space."""
    result = api.rm(dataset, ops=ops, **arguments)
    if as_json:
        print_json(result)
    elif result.commit:
        summary = f"Operators removed: {result.operators}" if ops else f"Shapes removed: {result.shapes}"
        print_line(f"{summary}. Committed {result.commit[:12]}.")
    else:
        print_line(f"Removed {dataset}. Until gc collects them, these commits can still be read:")
        print_refs("ref", result.before, deleted=True)
