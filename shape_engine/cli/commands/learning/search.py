"""The `search` command."""

from typing import Any

import click

from .... import api
from ... import options
from ...decorators import make_command
from ...output import print_json, print_table, run_with_progress


@make_command("engine search cat0.obj --dataset animals --top 5")
@click.argument("shape", metavar="FILE")
@click.option("--run", metavar="RUN", help="Compare by this run's features. Default: by the shapes' spectra.")
@click.option("--dataset", metavar="DATASET[@REF]", help="Default: the run's, or the only one in the store.")
@click.option("--split", metavar="SPLIT", default="all", show_default=True, help="Search only this split.")
@click.option("--top", type=click.IntRange(min=1), default=10, show_default=True, help="Shapes to list.")
@options.scale_options
@options.device_option
@options.trusted_option
def search(as_json: bool, **arguments: Any) -> None:
    """List the shapes of a dataset that are most similar to the one in FILE."""
    hits = run_with_progress(api.search, **arguments)
    if as_json:
        print_json([{"name": hit.name, "distance": hit.distance, "class": hit.category} for hit in hits])
    else:
        rows = [(hit.name, f"{hit.distance:.4g}", hit.category) for hit in hits]
        print_table(("shape", "distance", "class"), rows)
