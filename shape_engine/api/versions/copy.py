"""Copying a dataset to another store."""

from ...errors import UsageError
from ...progress import Progress, skip_progress
from ...store.maintenance.copy import CopyResult
from ...store.maintenance.copy import copy as copy_commit
from ...store.refs import MAIN, Ref, RefKind, split_ref
from ...store.store import StoreLike, open_store


def copy(
    dataset: str,
    to: StoreLike,
    *,
    name: str | None = None,
    history: bool = False,
    store: StoreLike = None,
    progress: Progress = skip_progress,
) -> CopyResult:
    """Copy a version of a dataset to another store. Only the objects that it lacks are sent.

    A branch or a tag keeps its name. A dataset that is new in the target also gets a main branch. The
    commits that its shapes were derived from are sent in full too, and get no branch.

    Args:
        dataset: "NAME[@REF]".
        to: The target store, which is created if it does not exist.
        name: "NAME[@REF]" to use in the target instead.
        history: Whether to send the shapes of earlier commits too, besides their log entries.
        store: The source store.
        progress: Called as objects are sent.

    Raises:
        UsageError: If `to` is empty.
        ConflictError: If the branch or tag in the target has diverged.
    """
    if not to:
        raise UsageError(f"`to` is {to!r}; expected the target store")
    source = open_store(store).dataset(dataset)
    source_ref = split_ref(dataset)[1] or MAIN
    is_tag = source.branch is None and source_ref in source.store.list_refs(source.name, "tag")
    new_name, new_ref = split_ref(name or source.name)
    kind: RefKind = "tag" if is_tag and new_ref != MAIN else "branch"
    target = open_store(to, create=True)
    ref = Ref(target.backend, new_name, kind, new_ref or (source_ref if is_tag else source.branch) or MAIN)
    return copy_commit(source, target, ref, history=history, progress=progress)
