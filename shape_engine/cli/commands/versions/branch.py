"""The `branch` command."""

from typing import Any

from .... import api
from ... import options
from ...decorators import add_dataset_argument, make_command
from ...output import print_json, print_refs


@make_command("engine branch faust cleanup", "engine branch faust@v1 main --force")
@add_dataset_argument("DATASET[@REF] [BRANCH]", "name")
@options.ref_options
def branch(as_json: bool, **arguments: Any) -> None:
    """Create a branch at a version, or list the branches."""
    refs = api.branch(**arguments)
    return print_json(refs) if as_json else print_refs("branch", refs, arguments["delete"])
