"""The `report` command."""

from typing import Any

import click

from .... import api
from ... import options
from ...decorators import make_command
from ...output import print_json, run_with_progress


@make_command("engine report runs/faust runs/faust-monet wks --out faust.html")
@click.argument("runs", metavar="RUN...", nargs=-1, required=True)
@click.option("--out", default="report.html", show_default=True, metavar="PAGE.html", help="The page.")
@options.evaluation_options
@options.up_option
@options.device_option
@options.trusted_option
def report(as_json: bool, **arguments: Any) -> None:
    """Score runs, and write one HTML page with their metrics, curves and 3D views.

    A RUN may also be hks, wks or shot. Plots are saved as SVG too, in a directory beside the page.
    """
    page, files = run_with_progress(api.report, **arguments)
    if as_json:
        print_json({"out": page, "files": files})
    else:
        click.echo(f"The report is in {page}; its plots and tables are also in {files[0].parent}")
