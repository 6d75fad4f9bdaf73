"""The `show` command."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import click

from .... import api
from ...decorators import add_dataset_argument, make_command
from ...output import format_size, format_time, print_json, print_line, print_table

if TYPE_CHECKING:
    from ....api.inspection.show import DatasetSummary, ShapeSummary


_MAX_LISTED_ITEMS = 12
_SCALE_RULES = {"area": "to unit area", "diameter": "to unit diameter", "none": "as given"}


@make_command("engine show faust", "engine show faust@v1 tr_reg_000")
@add_dataset_argument("DATASET[@REF] [SHAPE]", "shape")
def show(dataset: str, shape: str | None, store: str | None, as_json: bool) -> None:
    """Summarise a dataset or one shape: splits, labels, operators, and what cleaning repaired."""
    from ....api.inspection.show import ShapeSummary

    summary = api.show(dataset, shape, store=store)
    if as_json:
        print_json(summary)
        return
    if isinstance(summary, ShapeSummary):
        properties, operators = _format_shape(summary), summary.stored
    else:
        properties, operators = _format_dataset(summary), summary.operators
    properties |= {"size": format_size(summary.size), "repairs": _format_items(summary.repairs) or "none"}
    width = max(map(len, properties))
    for name, value in properties.items():
        if value:
            print_line(f"{name:{width}}  {value}")
    if operators:
        click.echo()
        rows = [
            (spec_string, ", ".join(map(str, usage.versions)), usage.shapes, format_size(usage.size))
            for spec_string, usage in operators.items()
        ]
        print_table(("operator", "version", "shapes", "size"), rows)


def _format_dataset(summary: "DatasetSummary") -> dict[str, str | None]:
    minimum, maximum = summary.vertices
    label_spaces = {name: f"on {count} shapes" for name, count in summary.label_spaces.items()}
    return {
        "dataset": summary.name,
        "commit": f"{summary.commit[:12]}  {format_time(summary.time)}  {summary.author}  {summary.message}",
        "shapes": f"{summary.shapes:,}",
        "vertices": f"{maximum:,}" if minimum == maximum else f"{minimum:,} to {maximum:,}",
        "splits": _format_items(summary.splits, _MAX_LISTED_ITEMS),
        "classes": _format_items(summary.classes, _MAX_LISTED_ITEMS),
        "labels": _format_items(label_spaces, _MAX_LISTED_ITEMS) or "none",
    }


def _format_shape(summary: "ShapeSummary") -> dict[str, str | None]:
    max_vertices = summary.placement.max_vertices
    scale = summary.placement.scale
    rule = _SCALE_RULES.get(scale, f"from {scale} to metres") if isinstance(scale, str) else "a given factor"
    labels = f"{summary.labels:,} in {summary.label_space}, on {summary.reference}"
    return {
        "shape": summary.name,
        "commit": summary.commit[:12],
        "vertices": f"{summary.vertices:,}",
        "faces": f"{summary.faces:,}",
        "scale": rule if summary.scale is None else f"x {summary.scale:.6g} ({rule})",
        "reduced": f"to at most {max_vertices:,} vertices" if max_vertices else None,
        "split": summary.split,
        "class": summary.category,
        "labels": labels if summary.labelled else "none",
        "metadata": _format_items(summary.metadata),
        "origin": _format_items(summary.origin),
    }


def _format_items(values: Mapping[str, object], limit: int | None = None) -> str:
    items = [
        f"{name} ({_format_items(value)})" if isinstance(value, Mapping) else f"{name} {value}"
        for name, value in values.items()
        if value not in (None, {})
    ]
    remainder = [f"and {len(items) - limit} more"] if limit and len(items) > limit else []
    return ", ".join(items[:limit] + remainder)
