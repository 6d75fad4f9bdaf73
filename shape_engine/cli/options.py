"""Options that several commands share."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import click

type Decorator = Callable[[Any], Any]


def _combine_options(*options: Decorator) -> Decorator:
    return lambda command: reduce(lambda decorated, option: option(decorated), reversed(options), command)


def _record_debug(ctx: click.Context, _: click.Parameter, value: bool) -> None:
    ctx.meta["debug"] = value or ctx.meta.get("debug")


debug_option = click.option(
    "--debug", is_flag=True, expose_value=False, callback=_record_debug, help="Show tracebacks."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
store_option = click.option(
    "--store",
    metavar="URL",
    help="A directory or s3://bucket/path. Default: $ENGINE_STORE, else ./shapes.store.",
)
# Scripts pass --store to every command, including those that read only files.
ignored_store_option = click.option("--store", hidden=True, expose_value=False)
dataset_option = click.option("--dataset", required=True, metavar="DATASET[@REF]", help="The dataset.")
branch_option = click.option(
    "--branch", metavar="NAME", help="The branch to commit to. A new one starts from main."
)
device_option = click.option("--device", help="cpu, cuda, cuda:1, ... Default: CUDA if it is available.")
trusted_option = click.option(
    "--trusted", is_flag=True, help="Import the user-defined modules that the run names, if you trust it."
)
up_option = click.option("--up", metavar="x|y|z|-x|-y|-z", help="The up axis. Default: inferred.")
base_option = click.option(
    "--base",
    type=click.IntRange(0, 1),
    default=0,
    help="The index of the first vertex in the maps that are read.",
)
cluster_options = _combine_options(
    click.option(
        "--workers", type=click.IntRange(min=1), help="Local worker processes. Default: one per core."
    ),
    click.option("--scheduler", metavar="ADDRESS", help="Use this running Dask cluster instead."),
)
operator_options = _combine_options(
    click.option(
        "--op",
        "ops",
        multiple=True,
        metavar="SPEC",
        help="An operator, such as eigenbasis:k=128. Repeatable.",
    ),
    click.option("--for", "models", multiple=True, metavar="MODEL", help="A model's operators. Repeatable."),
)
scale_options = _combine_options(
    click.option(
        "--scale",
        metavar="area|diameter|none|FACTOR",
        help="Scale each shape to unit area or diameter, not at all, or by a factor.",
    ),
    click.option(
        "--units", metavar="m|cm|mm|...", help="The files' units, which relate partial and complete shapes."
    ),
    click.option("--intrinsics", type=click.Path(dir_okay=False), help="A depth image's 3x3 camera matrix."),
    click.option(
        "--max-vertices", type=int, help="Compute on at most this many vertices; results cover them all."
    ),
)
evaluation_options = _combine_options(
    click.option("--dataset", metavar="DATASET[@REF]", help="Default: the run's training commit."),
    click.option(
        "--split", metavar="SPLIT", default="test", show_default=True, help="test, val, train or all."
    ),
    click.option("--refine", metavar="METHOD", help="How to refine the maps, or none. Default: the run's."),
    click.option("--task", metavar="TASK", help="retrieval scores any run by its features' covariance."),
    click.option("--pairs", type=click.IntRange(min=1), help="Score a fixed sample of this many pairs."),
)
ref_options = _combine_options(
    click.option("--delete", "-d", is_flag=True, help="Delete it."),
    click.option("--force", is_flag=True, help="Move it if it exists."),
)
