"""The `view` command."""

from typing import Any

import click

from .... import api
from ... import options
from ...decorators import make_command
from ...output import print_json


@make_command(
    "engine view cat.obj --field eigenbasis --column 3       # an eigenfunction",
    "engine view cat.obj --field eigenbasis --at 120         # a heat kernel",
    "engine view cat.obj --field geodesic-patches --at 120   # a patch's bins",
    "engine view cat0 --dataset cats --field curvature       # principal directions",
    "engine view cat0.obj cat1.obj --map map.txt             # a match",
)
@click.argument("shape", metavar="A")
@click.argument("onto", metavar="[B]", required=False)
@click.option("--dataset", metavar="DATASET[@REF]", help="A and B are names in this dataset, not files.")
@click.option(
    "--field", "--op", metavar="SPEC|FILE", help="An operator (see `engine ops`), or a row for each vertex."
)
@click.option("--array", metavar="NAME", help="One of the operator's per-vertex arrays.")
@click.option("--column", type=int, help="The 0-based index of a column of the field, or a bin of a patch.")
@click.option(
    "--at", type=int, metavar="VERTEX", help="The centre of a heat kernel, patch or similarity map."
)
@click.option("--time", default=0.01, show_default=True, help="Of a heat kernel, for a shape of unit area.")
@click.option("--spectrum", default=0, help="The 0-based index of an anisotropic operator's eigenbasis.")
@click.option("--map", metavar="MAP.txt", help="The map from A to B to render. Default: match them now.")
@options.base_option
@click.option("--run", metavar="RUN", help="Match A and B with this run.")
@click.option("--refine", metavar="METHOD", help="How to refine that match.")
@options.up_option
@click.option("--out", metavar="IMAGE.png", help="Write an image instead of opening a window.")
@options.scale_options
@options.trusted_option
def view(as_json: bool, **arguments: Any) -> None:
    """Render a shape, a field on it, or a match from A to B.

    It opens a window. On a machine with no display it writes a PNG.
    """
    path = api.view(**arguments)
    if as_json:
        print_json({"out": path})
    elif path is not None:
        click.echo(f"{'The' if arguments['out'] else 'No window could be opened, so the'} image is in {path}")
