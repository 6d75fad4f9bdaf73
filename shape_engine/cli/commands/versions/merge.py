"""The `merge` command."""

from typing import Any

import click

from .... import api
from ...decorators import add_dataset_argument, make_command
from ...output import print_json, print_line


@make_command("engine merge faust@cleanup")
@add_dataset_argument("DATASET@REF")
@click.option("--into", default="main", show_default=True, metavar="BRANCH", help="The branch to update.")
@click.option(
    "--prefer",
    type=click.Choice(["ours", "theirs"]),
    help="For a conflicting shape, keep that branch's version (ours) or take REF's (theirs).",
)
@click.option("--message", "-m", help="The commit message.")
def merge(dataset: str, into: str, as_json: bool, **arguments: Any) -> None:
    """Merge one branch into another. A conflict changes nothing."""
    result = api.merge(dataset, into=into, **arguments)
    if as_json:
        print_json(result)
        return
    print_line(f"{result.outcome.capitalize()}: {into} is at {result.commit[:12]}.")
    if count := result.left_out:
        print_line(f"{count} operators whose inputs changed were dropped. `engine compute` adds them again.")
