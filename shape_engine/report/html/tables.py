"""The per-item scores of a report as CSV files."""

import csv
import io
from collections.abc import Sequence

from ...evaluation.registry import list_result_types
from .run_result import RunResult


def list_tables() -> list[str]:
    """Return the name of every table that a report can contain: one for each type of item."""
    return list(dict.fromkeys(result_type.item_name for result_type in list_result_types()))


def render_tables(run_results: Sequence[RunResult]) -> dict[str, bytes]:
    """Return the CSV file of each table that has rows in `run_results`, by name."""
    tables = {}
    for item_name in list_tables():
        members = [item for item in run_results if item.result.item_name == item_name]
        if rows := [{"run": item.label} | row for item in members for row in item.result.get_item_rows()]:
            # Result types may share an item name, but not all of their columns.
            columns, text = dict.fromkeys(key for row in rows for key in row), io.StringIO(newline="")
            cells = ([_escape_formula(row.get(key)) for key in columns] for row in rows)
            csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows([columns, *cells])
            tables[item_name] = text.getvalue().encode("utf-8-sig", "backslashreplace")
    return tables


def _escape_formula(cell: object) -> object:
    """Prevent CSV injection: a leading apostrophe stops a spreadsheet from evaluating the cell."""
    is_formula = isinstance(cell, str) and (cell.lstrip().startswith(tuple("=+-@")) or cell[:1] < " ")
    return f"'{cell}" if is_formula else cell
