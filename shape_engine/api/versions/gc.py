"""Garbage collection."""

from ...progress import Progress, skip_progress
from ...store.maintenance.durations import Duration, parse_duration
from ...store.maintenance.garbage_collection import GcReport, collect_garbage
from ...store.store import StoreLike, open_store


def gc(
    *,
    grace: Duration = "7d",
    expire: Duration | None = None,
    dry_run: bool = False,
    store: StoreLike = None,
    progress: Progress = skip_progress,
) -> GcReport:
    """Delete what is unreachable from every branch and tag. It is safe while other jobs run.

    A commit is kept while a remaining shape was derived from it. A duration is a string such as "12h" or
    "30d", a timedelta, or a number of seconds.

    Args:
        grace: Whatever was written or reachable within this duration is kept.
        expire: The shapes of untagged commits that were superseded longer ago than this are deleted too.
        dry_run: Whether to return the report without deleting anything.
        store: The store.
        progress: Called as the store is traversed.

    Raises:
        UsageError: If `grace` or `expire` is not a duration.
    """
    grace = parse_duration(grace, "grace")
    expire = None if expire is None else parse_duration(expire, "expire")
    return collect_garbage(open_store(store), grace=grace, expire=expire, dry_run=dry_run, progress=progress)
