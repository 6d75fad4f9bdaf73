"""The `eval` command."""

from typing import Any

import click

from .... import api
from ... import options
from ...decorators import make_command
from ...flags import rewrite_parameters
from ...output import print_json, print_line, run_with_progress


@make_command(
    "engine eval runs/faust --maps maps",
    "engine eval --dataset faust --maps their-maps --geodesics exact",
    name="eval",
)
@click.argument("run", required=False)
@options.evaluation_options
@click.option(
    "--maps",
    metavar="DIR",
    help="The map from b to a as <b>__<a>.txt, for each pair a < b: written with a RUN, and read without.",
)
@options.base_option
@click.option("--found", is_flag=True, help="Read whichever pairs of the split DIR contains.")
@click.option("--geodesics", type=click.Choice(["edges", "exact"]), default="edges", show_default=True)
@click.option(
    "--over",
    type=click.Choice(["area", "diameter"]),
    default="area",
    show_default=True,
    help="Divide errors by the square root of area, or by the diameter.",
)
@click.option(
    "--within",
    type=click.FloatRange(min=0),
    default=0.04,
    show_default=True,
    help="Count the labels within this distance of the ground truth, in the reference file's units.",
)
@click.option(
    "--curves", is_flag=True, help="Print JSON with Princeton, CMC, ROC or precision-recall curves."
)
@options.device_option
@options.trusted_option
def evaluate(as_json: bool, **arguments: Any) -> None:
    """Score a run against ground truth. RUN may also be hks, wks or shot.

    With no RUN, score the maps that another tool wrote to --maps DIR.
    """
    result = run_with_progress(api.evaluate, **arguments)
    if as_json or arguments["curves"]:
        print_json(result.summary())
    else:
        for label, text in result.format_lines():
            print_line(f"{label:<24}{rewrite_parameters(text)}")
