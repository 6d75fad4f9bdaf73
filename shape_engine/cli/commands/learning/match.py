"""The `match` command."""

from typing import Any

import click

from .... import api
from ... import options
from ...decorators import make_command
from ...output import print_json


@make_command("engine match cat0.obj cat1.obj --out map.txt --carry painted.ply")
@click.argument("a")
@click.argument("b")
@click.option(
    "--out", required=True, metavar="MAP.txt", help="Line i: the 0-based vertex of B matching vertex i of A."
)
@click.option(
    "--run", metavar="RUN", help="A run directory, or humans. Default: training-free, for complete shapes."
)
@click.option(
    "--refine",
    metavar="METHOD",
    help="none, fmap, icp, zoomout, pmf, regularised or repair. Default: the run's.",
)
@click.option(
    "--landmarks", metavar="FILE", help="Without a run: lines of a 0-based vertex of A and its match in B."
)
@click.option("--confidence", metavar="FILE", help="Write a line with each match's confidence, from 0 to 1.")
@click.option("--carry", metavar="MESH.ply", help="Write A with the colours of its matches on B; or a .vtp.")
@click.option(
    "--field", metavar="FILE", help="Also transfer these values: text or .npy, a row for each vertex of B."
)
@options.scale_options
@options.device_option
@options.trusted_option
@options.ignored_store_option
def match(as_json: bool, **arguments: Any) -> None:
    """Match two shape files."""
    result = api.match_with_quality(**arguments)
    vertex_count, quality = len(result.targets), result.quality
    outputs = {name: arguments[name] for name in ("out", "confidence", "carry") if arguments[name]}
    if as_json:
        print_json({**outputs, "vertices": vertex_count, "quality": round(quality, 4)})
    else:
        click.echo(f"Matched {vertex_count} vertices and wrote {', '.join(outputs.values())}")
        verdict = "" if result.is_good else ": the map is probably wrong"
        click.echo(f"Quality {quality:.2f} on a scale from 0 to 1{verdict}")
