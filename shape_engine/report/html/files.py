"""The files of a report: the page STEM.html, and its plots and tables in the sibling directory STEM-files."""

import codecs
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from ...io.outputs import OutputType, check_directory_outputs, check_outputs, read_head, write_output
from .page import render_page
from .plots import list_plots, render_plots
from .run_result import RunResult
from .tables import list_tables, render_tables
from .viewer_data import ViewerData


def _is_page(path: Path) -> bool:
    head = read_head(path)
    return head.startswith(b"<!doctype html>") and b": shape-engine report</title>" in head


def _is_plot(path: Path) -> bool:
    """matplotlib writes metadata by default, and an SVG editor rewrites the root element."""
    head = read_head(path)
    root = b'<svg xmlns:xlink="http://www.w3.org/1999/xlink" width="302.4pt" height="230.4pt"'
    return root in head and b"<metadata" not in head


_PAGE = OutputType("a report", _is_page)
_PLOT = OutputType("a report's plot", _is_plot)
_TABLE = OutputType("a report's table", lambda path: read_head(path).startswith(codecs.BOM_UTF8 + b'"run","'))


def check_report_outputs(path: Path) -> None:
    """Raise UsageError if a report at `path` could replace a file that is not from an earlier report."""
    check_outputs({"out": (path, _PAGE)})
    check_directory_outputs("out", _list_side_files(path))


def write_report(path: Path, run_results: Sequence[RunResult], up: str | None = None) -> list[Path]:
    """Write the page, its plots and its tables. None is replaced until all have been written.

    Args:
        path: The path of the page.
        run_results: The runs to compare, in display order.
        up: The up axis of the 3D views, as in `to_camera_frame`.

    Returns:
        The paths of the SVG and CSV files. Those of an earlier report at `path` are replaced or deleted.

    Raises:
        UsageError: As `check_report_outputs`.
    """
    plots, output_types = render_plots(run_results), _list_side_files(path)
    page = render_page(run_results, plots, ViewerData(run_results, up))
    contents = {_get_side_path(path, f"{plot.name}.svg"): svg.encode() for plot, svg in plots}
    contents |= {_get_side_path(path, f"{name}.csv"): csv for name, csv in render_tables(run_results).items()}
    with ExitStack() as stack:
        stack.enter_context(write_output(path, _PAGE)).write_bytes(page.encode())
        for side_path, content in contents.items():
            stack.enter_context(write_output(side_path, output_types[side_path])).write_bytes(content)
    for stale_path in output_types.keys() - contents.keys():
        if stale_path.is_file() and output_types[stale_path].is_replaceable(stale_path):
            stale_path.unlink()
    return list(contents)


def _list_side_files(page_path: Path) -> dict[Path, OutputType]:
    plots = {_get_side_path(page_path, f"{plot.name}.svg"): _PLOT for plot in list_plots()}
    return plots | {_get_side_path(page_path, f"{name}.csv"): _TABLE for name in list_tables()}


def _get_side_path(page_path: Path, name: str) -> Path:
    return page_path.with_name(f"{page_path.stem}-files") / name
