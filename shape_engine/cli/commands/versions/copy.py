"""The `copy` command."""

from typing import Any

import click

from .... import api
from ...decorators import add_dataset_argument, make_command
from ...output import format_size, print_json, print_line, run_with_progress


@make_command("engine copy faust@v1 copy.store", "engine copy faust s3://lab/shapes --history")
@add_dataset_argument("DATASET[@REF] [URL]", "url")
@click.option("--to", metavar="URL", help="The store to copy to, if not the last argument.")
@click.option("--as", "name", metavar="NAME[@REF]", help="Its name in that store.")
@click.option("--history", is_flag=True, help="Send the shapes of earlier commits too.")
def copy(url: str | None, to: str | None, as_json: bool, **arguments: Any) -> None:
    """Copy a dataset to another store. Run it again to resume, or to send what is new."""
    if bool(to) == (url is not None):
        raise click.UsageError("Name one store to copy to.")
    result = run_with_progress(api.copy, to=to or url, **arguments)
    if as_json:
        print_json(result)
    else:
        summary = f"Sent {result.objects} objects, {format_size(result.size)}"
        print_line(f"{summary}. {result.dataset} is at {result.commit[:12]} there.")
