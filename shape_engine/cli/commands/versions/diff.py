"""The `diff` command."""

from collections import Counter

from .... import api
from ...decorators import add_dataset_argument, make_command
from ...output import (
    print_json,
    print_line,
)


@make_command("engine diff faust@v1 faust")
@add_dataset_argument("DATASET[@OLD] [DATASET@NEW]", "new")
def diff(dataset: str, new: str | None, store: str | None, as_json: bool) -> None:
    """Compare two versions. With only one, show what its last commit changed."""
    result = api.diff(dataset, new, store=store)
    if as_json:
        print_json(result)
        return
    for change in result.shapes:
        components = {"added": change.added, "changed": change.changed, "removed": change.removed}
        details = "; ".join(f"{status} {', '.join(names)}" for status, names in components.items() if names)
        print_line(f"{change.status:8} {change.name}{f': {details}' if details else ''}")
    counts = Counter(change.status for change in result.shapes)
    print_line(f"Shapes: {counts['added']} added, {counts['changed']} changed, {counts['removed']} removed.")
