"""The `ls` command."""

from typing import TYPE_CHECKING

import click

from .... import api
from ...decorators import add_dataset_argument, make_command
from ...output import format_size, format_time, print_json, print_table

if TYPE_CHECKING:
    from ....api.inspection.ls import DatasetRow, ShapeRow


@make_command("engine ls", "engine ls faust --split test")
@add_dataset_argument("[DATASET[@REF]]", required=False)
@click.option("--split", metavar="SPLIT", help="Only the shapes of this split.")
def ls(dataset: str | None, split: str | None, store: str | None, as_json: bool) -> None:
    """List the datasets, or one dataset's shapes."""
    if dataset is None and split is not None:
        raise click.UsageError("--split needs a dataset.")
    if as_json:
        print_json(api.ls(store=store) if dataset is None else api.ls(dataset, split=split, store=store))
    elif dataset is None:
        header = "dataset", "shapes", "commit", "changed", "branches", "tags"
        print_table(header, map(_format_dataset_row, api.ls(store=store)))
    else:
        rows = map(_format_shape_row, api.ls(dataset, split=split, store=store))
        print_table(("shape", "vertices", "faces", "split", "class", "labels", "operators", "size"), rows)


def _format_dataset_row(row: "DatasetRow") -> tuple[object, ...]:
    branches, tags = ", ".join(row.branches), ", ".join(row.tags)
    return row.name, row.shapes, row.commit[:12], format_time(row.time), branches, tags


def _format_shape_row(row: "ShapeRow") -> tuple[object, ...]:
    labelled, size = "yes" if row.labelled else "no", format_size(row.size)
    return row.name, row.vertices, row.faces, row.split, row.category, labelled, row.operators, size
