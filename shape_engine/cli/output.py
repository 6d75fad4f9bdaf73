"""Results on stdout, and progress on stderr."""

import json
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import fields, is_dataclass
from datetime import datetime
from typing import Any

import click

from ..text import escape_control_characters

_PROGRESS_INTERVAL_SECONDS = 10


def print_line(text: str, *, err: bool = False) -> None:
    """Print one line, to stderr if `err`. Control characters, which a store may contain, are escaped."""
    click.echo(escape_control_characters(text), err=err)


def print_json(value: Any) -> None:
    """Print JSON, in which a dataclass is an object and any other unsupported value is a string."""
    click.echo(json.dumps(value, indent=2, default=_to_json))


def _to_json(value: Any) -> Any:
    if is_dataclass(value):
        return {item.name: getattr(value, item.name) for item in fields(value)}
    return str(value)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print aligned plain text, so that names are never truncated or parsed as markup. None is blank."""
    cells = [
        [escape_control_characters("" if cell is None else str(cell)) for cell in row]
        for row in (header, *rows)
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    click.echo("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells))


def print_refs(kind: str, refs: dict[str, str], deleted: bool) -> None:
    """Print a table of branches or tags, with their abbreviated commits."""
    header = f"deleted {kind}" if deleted else kind, "commit"
    print_table(header, [(name, commit[:12]) for name, commit in refs.items()])


def format_time(timestamp: str) -> str:
    """Format an ISO 8601 timestamp in the local time zone, to the minute."""
    return f"{datetime.fromisoformat(timestamp).astimezone():%Y-%m-%d %H:%M}"


def format_size(byte_count: float) -> str:
    """Format a size with a decimal prefix, as in "1.2 MB"."""
    from rich.filesize import decimal

    return decimal(round(byte_count))


def run_with_progress[T](function: Callable[..., T], *args: Any, **kwargs: Any) -> T:
    """Call `function` with a `progress` argument that reports the count, rate and remaining time on stderr.

    A terminal gets a bar for each stage. Any other stream gets a line at intervals and at each stage's end.
    """
    from rich import progress as rich
    from rich.console import Console

    bar = rich.Progress(
        rich.TextColumn("{task.description}", markup=False),
        rich.BarColumn(),
        rich.TextColumn("{task.fields[status]}", markup=False),
        console=Console(stderr=True),
        disable=not sys.stderr.isatty(),
        refresh_per_second=4,
    )
    stages: dict[str, tuple[rich.TaskID, float, int]] = {}
    last_line_time = time.monotonic()

    def report_progress(stage: str, done: int, total: int, note: str = "") -> None:
        nonlocal last_line_time
        now = time.monotonic()
        if stage not in stages:
            stages[stage] = bar.add_task(stage, total=total, status=""), now, done
        task, start_time, start_count = stages[stage]
        status = f"{done}/{total}"
        if done > start_count and now > start_time:
            rate = (done - start_count) / (now - start_time)
            minutes, seconds = divmod(round((total - done) / rate), 60)
            status += f"  {rate:.1f}/s  {minutes}:{seconds:02} left"
        status = f"{status}  {note}".rstrip()
        bar.update(task, completed=done, total=total, status=status)
        if bar.disable and (done == total > 0 or now - last_line_time > _PROGRESS_INTERVAL_SECONDS):
            last_line_time = now
            click.echo(f"{stage} {status}", err=True)

    with nullcontext() if bar.disable else bar:
        return function(*args, progress=report_progress, **kwargs)
