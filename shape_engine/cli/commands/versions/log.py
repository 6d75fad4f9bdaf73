"""The `log` command."""

import click

from .... import api
from ...decorators import add_dataset_argument, make_command
from ...output import format_time, print_json, print_line


@make_command("engine log faust --limit 5")
@add_dataset_argument("DATASET[@REF]")
@click.option("--limit", "-n", type=click.IntRange(min=1), help="Show only this many commits.")
@click.option("--verbose", "-v", is_flag=True, help="Add each commit's command line and library versions.")
def log(dataset: str, limit: int | None, verbose: bool, store: str | None, as_json: bool) -> None:
    """List a dataset's commits, newest first."""
    entries = api.log(dataset, limit=limit, store=store)
    if as_json:
        print_json(entries)
        return
    for entry in entries:
        notes = "  (expired)" if entry.expired else f"  ({', '.join(entry.refs)})" if entry.refs else ""
        print_line(f"{entry.commit[:12]}  {format_time(entry.time)}  {entry.author}  {entry.message}{notes}")
        if verbose:
            print_line(f"    {entry.command or '(Python API)'}")
            print_line(f"    {', '.join(map(' '.join, entry.versions.items()))}")
