"""Merging one version of a dataset into a branch."""

from ...errors import UsageError
from ...store.merge import MergeResult, Side
from ...store.merge import merge as merge_commit
from ...store.refs import MAIN
from ...store.store import StoreLike, open_store


def merge(
    source: str,
    *,
    into: str = MAIN,
    prefer: Side | None = None,
    message: str | None = None,
    store: StoreLike = None,
) -> MergeResult:
    """Merge a version of a dataset into one of its branches.

    Args:
        source: "NAME@REF".
        into: The branch to update.
        prefer: The version of a conflicting shape to keep: "ours" (of `into`) or "theirs" (of `source`).
        message: The commit message.
        store: The store that contains the dataset.

    Raises:
        UsageError: If `prefer` is invalid, or `source` is the branch `into`.
        ConflictError: If shapes conflict and `prefer` is None. Nothing is changed.
    """
    if prefer not in (None, "ours", "theirs"):
        raise UsageError(f"`prefer` is {prefer!r}; expected 'ours' or 'theirs'")
    theirs = open_store(store).dataset(source)
    into = into.removeprefix(f"{theirs.name}@")
    if theirs.branch == into:
        raise UsageError(f"cannot merge {into} into itself; expected a source such as {theirs.name}@BRANCH")
    return merge_commit(theirs, into, message=message or f"Merge {source} into {into}", prefer=prefer)
