"""The `demo` command."""

import shlex
from typing import Any

import click

from .... import api
from ...decorators import make_command
from ...output import (
    print_json,
    print_table,
    run_with_progress,
)


@make_command("engine demo --out demo")
@click.option("--out", default="demo", show_default=True, metavar="DIR", help="The output directory.")
@click.option("--steps", type=click.IntRange(min=1), help="Training steps. Default: about a minute's worth.")
@click.option("--store", metavar="URL", help="The store for the dataset `bodies`. Default: DIR/shapes.store.")
def demo(as_json: bool, **arguments: Any) -> None:
    """Ingest the sample bodies, train briefly, and render a match."""
    result = run_with_progress(api.demo, **arguments)
    if as_json:
        print_json(result)
        return
    click.echo(f"Mean geodesic error (x100) on {result.pairs} pairs of unseen subjects; lower is better\n")
    errors = {f"learned in {result.steps} steps": result.learned_error, "WKS": result.wks_error}
    print_table(("descriptor", "error"), [(label, f"{error:.2f}") for label, error in errors.items()])
    click.echo(f"\nImage: {result.picture}\nStore: {result.store}")
    click.echo(f"Next:  engine match A.ply B.ply --run {shlex.quote(str(result.run))} --out map.txt")
