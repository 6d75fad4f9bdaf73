"""The `describe` command."""

from typing import Any

import click

from .... import api
from ... import options
from ...decorators import make_command
from ...output import print_json


@make_command("engine describe cat0.obj --run runs/cats --out cat0.npy")
@click.argument("shape", metavar="FILE")
@click.option("--out", required=True, metavar="X.npy", help="One descriptor row for each vertex.")
@click.option("--run", required=True, metavar="RUN", help="A run directory, or humans, hks, wks or shot.")
@options.scale_options
@options.device_option
@options.trusted_option
@options.ignored_store_option
def describe(out: str, as_json: bool, **arguments: Any) -> None:
    """Compute a run's descriptors of a shape file."""
    vertex_count, dimensions = api.describe(out=out, **arguments).shape
    if as_json:
        print_json({"out": out, "vertices": vertex_count, "dimensions": dimensions})
    else:
        click.echo(f"Described {vertex_count} vertices with {dimensions} values each; they are in {out}")
