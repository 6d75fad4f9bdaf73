"""Listing the history of a dataset."""

from dataclasses import dataclass

from ...store.commit import Commit
from ...store.store import StoreLike, open_store


@dataclass(frozen=True)
class LogEntry(Commit):
    """A commit in a log.

    Attributes:
        commit: Its hash.
        refs: The branches and tags that point to it.
        expired: Whether garbage collection has removed its shapes.
    """

    commit: str
    refs: list[str]
    expired: bool


def log(dataset: str, *, limit: int | None = None, store: StoreLike = None) -> list[LogEntry]:
    """Return a commit and its ancestors, each before its parents.

    Args:
        dataset: "NAME[@REF]".
        limit: The maximum number of commits. Defaults to all.
        store: The store that contains the dataset.
    """
    store = open_store(store)
    head = store.dataset(dataset)
    refs = store.list_refs(head.name)
    entries = []
    for digest, commit in list(store.history.get_ancestry(head.commit).items())[:limit]:
        names = [name for name, target in refs.items() if target == digest]
        is_expired = not names and store.history.is_expired(digest)
        entries.append(LogEntry(**vars(commit), commit=digest, refs=names, expired=is_expired))
    return entries
