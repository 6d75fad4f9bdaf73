"""The `ingest` command."""

from typing import Any

import click

from .... import api
from ... import options
from ...decorators import make_command
from ...output import run_with_progress
from .compute import print_report


@make_command(
    "engine ingest meshes/ --dataset mine",
    "engine ingest faust/ --dataset faust --labels vts --split train=0:80,test=80:",
)
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
@click.option("--dataset", required=True, metavar="DATASET", help="The dataset to create or add to.")
@click.option(
    "--labels",
    metavar="identity|vts|txt|none",
    help="Ground truth: shared vertex indices, NAME.vts files, or NAME.txt with a label for each vertex.",
)
@click.option("--reference", metavar="NAME", help="The shape that labels are defined on. Default: the first.")
@click.option("--symmetry", metavar="FILE", help="Line i: the 0-based label that is symmetric to label i.")
@click.option(
    "--split",
    metavar="train=0:70,val=70:80,test=80:100",
    help="Indices in the order of the sources, or one split for all. Default: directories with these names.",
)
@click.option("--reassign-splits", is_flag=True, help="Allow shapes to move to another split.")
@click.option("--metadata", metavar="TABLE.csv", help="A table with the columns name, split, class, ...")
@options.scale_options
@options.operator_options
@options.cluster_options
@options.branch_option
def ingest(as_json: bool, **arguments: Any) -> None:
    """Read shapes into a dataset and compute their operators.

    A SOURCE is a file, directory, glob, zip or tar archive, or s3:// URL. A rerun does only what is missing
    or changed. An omitted option keeps its earlier value, and a new shape takes it from the dataset.
    """
    print_report(run_with_progress(api.ingest, **arguments), as_json)
