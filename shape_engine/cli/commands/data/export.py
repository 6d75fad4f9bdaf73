"""The `export` command."""

from dataclasses import replace
from typing import Any

import click

from .... import api
from ... import options
from ...decorators import make_command
from ...flags import rewrite_parameters
from ...output import print_json, print_line, run_with_progress


@make_command("engine export --dataset faust --out arrays --op eigenbasis --format mat")
@options.dataset_option
@click.option(
    "--out", required=True, type=click.Path(file_okay=False), metavar="DIR", help="The output directory."
)
@click.option(
    "--format",
    type=click.Choice(["npz", "mat", "vtp"]),
    default="npz",
    show_default=True,
    help="For NumPy, MATLAB or ParaView.",
)
@click.option("--op", "ops", multiple=True, metavar="SPEC", help="An operator to include. Default: all.")
@click.option("--split", metavar="SPLIT", help="Only the shapes of this split.")
@click.option("--shape", "shapes", multiple=True, metavar="NAME", help="Only this shape. Repeatable.")
@click.option("--overwrite", is_flag=True, help="Replace earlier exports.")
def export(as_json: bool, **arguments: Any) -> None:
    """Write each shape with its operators as one file."""
    result = run_with_progress(api.export, **arguments)
    reasons = {spec_string: rewrite_parameters(reason) for spec_string, reason in result.left_out.items()}
    for spec_string, reason in reasons.items():
        print_line(f"Skipped {spec_string}: {reason}", err=True)
    if as_json:
        print_json(replace(result, left_out=reasons))
    else:
        count = len(result.files)
        print_line(f"Wrote {count} .{arguments['format']} file{'s' * (count != 1)} to {arguments['out']}")
