"""The `tag` command."""

from typing import Any

from .... import api
from ... import options
from ...decorators import add_dataset_argument, make_command
from ...output import print_json, print_refs


@make_command("engine tag faust v1", "engine tag faust")
@add_dataset_argument("DATASET[@REF] [TAG]", "name")
@options.ref_options
def tag(as_json: bool, **arguments: Any) -> None:
    """Give a version a permanent name, or list the tags."""
    refs = api.tag(**arguments)
    return print_json(refs) if as_json else print_refs("tag", refs, arguments["delete"])
