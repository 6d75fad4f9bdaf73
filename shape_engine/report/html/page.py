"""The report's self-contained HTML page."""

import base64
import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from importlib.resources import files
from itertools import groupby
from typing import Any

from ...evaluation.registry import list_result_types
from ...evaluation.result import Column, CurvePlot, MetricTable, get_nested_value
from ...text import escape_control_characters
from .run_result import RunResult, get_line_style
from .viewer_data import MAX_WORST_SCENES, ViewerData

_MAX_WORST_ROWS = 8


class _Html(str):
    """Trusted markup. `_tag` escapes every other string."""


def render_page(
    run_results: Sequence[RunResult], plots: Sequence[tuple[CurvePlot, str]], viewer_data: ViewerData
) -> str:
    """Return the HTML document, given the result of `render_plots` and the scenes of the 3D views."""
    tables = [table for result_type in list_result_types() for table in result_type.metric_tables]
    runs_with_scenes = {scene["run"] for scene in viewer_data.matches}
    worst = [_render_worst_items(i, item, i in runs_with_scenes) for i, item in enumerate(run_results)]
    viewers = {name: _tag("div", id=f"{name}-viewer", class_="viewer") for name in ("match", "similarity")}
    sections = {
        "Results": [element for table in tables for element in _render_results(table, run_results)],
        "Matches": [viewers["match"]] if viewer_data.matches else [],
        "Similarity": [viewers["similarity"]] if viewer_data.similarities else [],
        "Curves": list(_render_curves(plots)),
        "Worst": [_tag("div", *worst, class_="worst")],
    }
    sections = {name: elements for name, elements in sections.items() if elements}
    links = [_tag("a", name, href=f"#{name.lower()}") for name in sections]
    title = ", ".join(dict.fromkeys(run_result.summary["dataset"] for run_result in run_results))
    heading = _tag("div", _tag("p", "shape-engine report"), _tag("h1", title))
    body = [_tag("header", heading, _tag("nav", *links))]
    for name, elements in sections.items():
        body.append(_tag("section", _tag("h2", name), *elements, id=name.lower()))
    style = (files(__package__) / "page.css").read_text("utf-8")
    script = "\n".join((files(__package__) / name).read_text("utf-8") for name in ("canvas.js", "viewer.js"))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    # Escape "<", so that a name cannot close the script element.
    data = json.dumps(viewer_data.to_dict()).replace("<", "\\u003c")
    return (
        '<!doctype html>\n<html lang="en-GB"><meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"{_tag('title', f'{title}: shape-engine report')}\n<style>{style}</style>\n"
        f"{_tag('main', *body)}\n"
        f'<script type="application/json" id="data">{data}</script>\n'
        f'<script type="module">{script}</script></html>\n'
    )


def _render_results(table: MetricTable, run_results: Sequence[RunResult]) -> Iterator[_Html]:
    members = {index: item for index, item in enumerate(run_results) if table in item.result.metric_tables}
    if scored := {index: member for index, member in members.items() if _has_value(member, table.columns[0])}:
        yield from _render_metric_table(table, scored)
    for member in members.values():
        if (column := table.skip_reason) and (reason := get_nested_value(member.summary, column.key)):
            yield _tag("p", f"{member.label} {column.label}: {reason}.", class_="note")


def _render_metric_table(table: MetricTable, run_results: dict[int, RunResult]) -> Iterator[_Html]:
    members = run_results.values()
    columns = [column for column in table.columns if any(_has_value(item, column) for item in members)]
    rows = []
    for index, run_result in run_results.items():
        summary, run = run_result.summary, run_result.run
        details = [run.settings.architecture.model, run.settings.task]
        details += [f"{steps:,} steps"] if (steps := run.metrics.get("steps")) else []
        details += [f"refined by {summary['refine']}"] if summary.get("refine", "none") != "none" else []
        name_cell = _tag("td", _render_run_label(index, run_result), _tag("small", " · ".join(details)))
        commit = _tag("small", summary["commit"][:12], title=summary["commit"])
        split_cell = _tag("td", f"{summary['split']} of {summary['dataset']}", commit)
        rows.append([name_cell, *(_render_cell(column, summary) for column in columns), split_cell])
    header = [_tag("th", "Run"), *map(_render_heading, columns), _tag("th", "Scored on")]
    yield _tag("h3", table.title)
    yield _tag("div", _render_table(header, rows), class_="card metrics")
    protocols = {run_result.result.protocol for run_result in members}
    for protocol in sorted(protocols):
        labels = ", ".join(item.label for item in members if item.result.protocol == protocol)
        prefix = f"{labels}: " if len(protocols) > 1 else ""
        yield _tag("p", f"{prefix}{table.caption.format(protocol=protocol)}.", class_="note")


def _render_curves(plots: Sequence[tuple[CurvePlot, str]]) -> Iterator[_Html]:
    for (heading, note), members in groupby(plots, lambda item: item[0].group):
        yield _tag("h3", heading, _tag("span", note))
        images = [_Html(" ".join(svg[svg.index("<svg") :].split())) for _, svg in members]
        yield _tag("div", *(_tag("figure", image, class_="card") for image in images), class_="plots")


def _render_worst_items(index: int, run_result: RunResult, has_viewer: bool) -> _Html:
    columns, items = run_result.result.item_columns, run_result.result.get_item_rows()[:_MAX_WORST_ROWS]
    header = [_render_heading(column) for column in columns]
    rows = [[_render_cell(column, item) for column in columns] for item in items]
    if has_viewer:
        header.append(_tag("th"))
        for rank, row in enumerate(rows):
            button = _tag("button", "View", value=f"{index} {rank}") if rank < MAX_WORST_SCENES else ""
            row.append(_tag("td", button))
    card = _tag("div", _render_table(header, rows), class_="card")
    return _tag("div", _tag("h3", _render_run_label(index, run_result)), card)


def _render_run_label(index: int, run_result: RunResult) -> _Html:
    return _tag("b", _tag("i", style=f"background:{get_line_style(index)['color']}"), run_result.label)


def _render_heading(column: Column) -> _Html:
    return _tag("th", column.label, class_="number" if column.format_spec else "")


def _render_cell(column: Column, values: dict[str, Any]) -> _Html:
    value = get_nested_value(values, column.key)
    text = "" if value is None else format(value, column.format_spec)
    detail = _tag("small", values[column.detail_key]) if column.detail_key else ""
    return _tag("td", text, detail, class_="number" if column.format_spec else "")


def _render_table(header: Iterable[_Html], rows: Iterable[Iterable[_Html]]) -> _Html:
    return _tag("table", _tag("tr", *header), *(_tag("tr", *row) for row in rows))


def _has_value(run_result: RunResult, column: Column) -> bool:
    return get_nested_value(run_result.summary, column.key) is not None


def _tag(name: str, *children: str, class_: str = "", **attributes: str) -> _Html:
    """Return an element whose class is `class_`. Empty attributes are omitted."""
    attributes["class"] = class_
    attribute_text = "".join(f' {key}="{escape(value)}"' for key, value in attributes.items() if value)
    markup = (c if isinstance(c, _Html) else escape(escape_control_characters(c)) for c in children)
    return _Html(f"<{name}{attribute_text}>{''.join(markup)}</{name}>")
