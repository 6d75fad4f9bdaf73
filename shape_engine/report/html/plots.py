"""A report's curves as SVG, with all the runs on the same axes."""

import io
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, PercentFormatter

from ...evaluation.registry import list_result_types
from ...evaluation.result import CurvePlot, get_nested_value
from ...text import escape_control_characters
from ...train.runs.log import read_log
from .run_result import RunResult, get_line_style

_Line = tuple[Any, Any]
_MAX_POINTS = 200
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "",
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9,
    "font.sans-serif": ["Helvetica", "Arial", "DejaVu Sans"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
}
_LOSS_AXES = {"xlabel": "Step", "ylabel": "Loss", "yscale": "log"}
_VALIDATION_AXES = {"xlabel": "Step", "ylabel": "Error (for retrieval, 1 - mAP)"}
# The keys of these plots refer to the training log, not to a summary.
_TRAINING_PLOTS = (
    CurvePlot("loss", ("Training", ""), "Training loss", "loss", _LOSS_AXES),
    CurvePlot("validation", ("Training", ""), "Validation", "validation", _VALIDATION_AXES),
)


def list_plots() -> list[CurvePlot]:
    """Return every plot that a report can contain, in display order."""
    return [*(plot for result_type in list_result_types() for plot in result_type.plots), *_TRAINING_PLOTS]


def render_plots(run_results: Sequence[RunResult]) -> list[tuple[CurvePlot, str]]:
    """Return each plot for which at least one of `run_results` has a curve, with its SVG document."""
    rendered = []
    for plot in list_plots():
        get_line = _read_training_line if plot in _TRAINING_PLOTS else _get_result_line
        if lines := {i: line for i, item in enumerate(run_results) if (line := get_line(plot, item))}:
            rendered.append((plot, _render_svg(plot, lines, run_results)))
    return rendered


def _render_svg(plot: CurvePlot, lines: Mapping[int, _Line], run_results: Sequence[RunResult]) -> str:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        # The SVG keeps text as text, so the browser's fonts supply the glyphs that matplotlib's lack.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(4.2, 3.2), layout="constrained")
        axes = figure.subplots()
        for index, (x, y) in lines.items():
            marker = "o" if len(x) < 12 else ""
            axes.plot(x, y, marker=marker, markersize=3, clip_on=False, **get_line_style(index))
        axes.set(**plot.axes)
        axes.set_title(plot.title, loc="left", fontweight="bold", fontsize=10)
        if "ylim" in plot.axes:
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        if axes.get_xscale() == "log":
            axes.xaxis.set_major_formatter("{x:g}")
        if axes.get_yscale() == "log":
            axes.yaxis.set_major_formatter("{x:g}")
            axes.yaxis.set_minor_formatter(LogFormatter(labelOnlyBase=False, minor_thresholds=(2, 0.5)))
        labels = [escape_control_characters(run_results[index].label) for index in lines]
        axes.legend(axes.get_lines(), labels, fontsize=8).set_in_layout(False)
        buffer = io.StringIO()
        figure.savefig(buffer, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return buffer.getvalue()


def _get_result_line(plot: CurvePlot, run_result: RunResult) -> _Line | None:
    curve = get_nested_value(run_result.summary, plot.key) if plot in run_result.result.plots else None
    return (plot.x_scale * np.array(curve["x"]), curve["y"]) if curve else None


def _read_training_line(plot: CurvePlot, run_result: RunResult) -> _Line | None:
    log = read_log(run_result.run.directory) if run_result.run.directory else []
    points = np.array([(entry["step"], entry[plot.key]) for entry in log if plot.key in entry])
    if not len(points):
        return None
    bins = np.array_split(points, min(len(points), _MAX_POINTS))
    steps, values = np.array([bin_points.mean(axis=0) for bin_points in bins]).T
    return steps, values
