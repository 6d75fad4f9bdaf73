"""Garbage collection: first commits, then the manifest nodes and objects that no commit references.

Nothing is deleted outside a sweep, and liveness is computed again after each sweep is recorded. That alone
makes collection safe beside writers (see leases.py). The grace period protects readers and reruns.
"""

import time
from collections.abc import Callable, Collection, Container
from contextlib import suppress
from dataclasses import dataclass
from graphlib import TopologicalSorter
from itertools import batched, combinations

from ...progress import Progress, skip_progress
from ..commit import Commit, History
from ..entry import Entry
from ..errors import CorruptionError
from ..layout import get_expiry_path, get_hashed_path, is_hash, parse_hashed_path
from ..leases import LEASE_SECONDS, Sweep, delete_expired_leases, get_storage_time, read_claims
from ..manifest import Manifests, ManifestTraversal
from ..objects import get_metadata_path, get_object_prefix, is_object_file
from ..parent_commits import ParentCommits, find_closure
from ..refs import Ref, list_dataset_names, list_dataset_refs
from ..repository import Repository
from ..writer import read_index_entry

_HASHES_PER_SWEEP = 20_000


@dataclass
class GcReport:
    """What a collection deleted, or in a dry run would delete.

    Attributes:
        commits: The number of commits deleted.
        expired: The number of commits that lost their shapes and kept their log entries.
        manifests: The number of manifest nodes deleted.
        objects: The number of objects deleted.
        size: The total size of those nodes and objects in bytes.
    """

    commits: int = 0
    expired: int = 0
    manifests: int = 0
    objects: int = 0
    size: int = 0


def collect_garbage(
    store: Repository,
    *,
    grace: float,
    expire: float | None = None,
    dry_run: bool = False,
    progress: Progress = skip_progress,
) -> GcReport:
    """Delete what is unreachable from every branch and tag, and from the derived shapes that remain.

    Args:
        store: The store to collect.
        grace: Keep whatever was written, or was reachable, within this many seconds.
        expire: Also delete the shapes of untagged commits that no branch has pointed at for this many
            seconds.
        dry_run: Only report what would be deleted.
        progress: Receives the number of manifest nodes and objects deleted.

    Raises:
        CorruptionError: If a reachable commit or manifest is unreadable, so that liveness is unknown.
    """
    collector = _Collector(store, grace, expire, dry_run)
    collector.collect_commits()
    collector.collect_contents(progress)
    if not dry_run:
        collector.remove_stale_files()
    return collector.report


class _Collector:
    """The state of one collection."""

    def __init__(self, store: Repository, grace: float, expire: float | None, dry_run: bool) -> None:
        self.report = GcReport()
        self._store = store
        self._backend = store.backend
        self._dry_run = dry_run
        # A cached file may have been deleted from the store.
        self._history = History(store.backend, use_cache=False)
        self._manifests = Manifests(store.backend, use_cache=False)
        self._now = get_storage_time(store.backend) if store.is_writable() or not dry_run else time.time()
        self._grace_cutoff = self._now - grace
        self._expiry_cutoff = None if expire is None else self._now - max(expire, grace)
        self._commits: dict[str, Commit] = {}
        self._parent_commits = ParentCommits(self._manifests)
        # The commits that keep their shapes because a derived shape references them.
        self._pinned: set[str] = set()
        self._dry_run_deleted: set[str] = set()
        self._traversal = ManifestTraversal()
        self._live_objects: set[str] = set()
        self._live_keys: set[str] = set()

    def collect_commits(self) -> None:
        """Delete the unreachable commits, and mark the superseded ones as expired."""
        garbage, expiring = self._find_dead_commits()
        if self._dry_run:
            self._dry_run_deleted = garbage | expiring
        elif garbage or expiring:
            with Sweep(self._backend, garbage | expiring):
                garbage, expiring = self._find_dead_commits(garbage | expiring)
                self._remove_commits(garbage, expiring)
        self.report.commits, self.report.expired = len(garbage), len(expiring)

    def collect_contents(self, progress: Progress) -> None:
        """Delete the unreferenced manifest nodes and objects that are older than the grace period."""
        is_live = self._mark_live()
        node_sizes = {
            digest: info.size
            for info in self._backend.walk("manifests")
            if (digest := parse_hashed_path(info.path)) and not is_live(digest)
            if info.modified <= self._grace_cutoff
        }
        dead_objects = [digest for digest in self._list_hashes("objects") if not is_live(digest)]
        sizes = self._backend.map(self._get_size_if_collectable, dead_objects)
        object_sizes = zip(dead_objects, sizes, strict=True)
        candidate_sizes = node_sizes | {digest: size for digest, size in object_sizes if size is not None}
        for batch in batched(candidate_sizes, _HASHES_PER_SWEEP):
            for digest in batch if self._dry_run else self._sweep_batch(batch, node_sizes):
                self.report.manifests += digest in node_sizes
                self.report.objects += digest not in node_sizes
                self.report.size += candidate_sizes[digest]
                progress("collecting", self.report.manifests + self.report.objects, len(candidate_sizes))

    def remove_stale_files(self) -> None:
        """Delete dangling cache index entries and the files of killed processes."""

        def is_dangling(key: str) -> bool:
            digest = read_index_entry(self._backend, key)
            return digest is None or self._backend.stat(get_metadata_path(digest)) is None

        keys = [key for key in self._list_hashes("done") if key not in self._live_keys]
        results = zip(keys, self._backend.map(is_dangling, keys), strict=True)
        self._backend.delete([get_hashed_path("done", key) for key, dangling in results if dangling])
        delete_expired_leases(self._backend, self._now)
        # No claim covers a staged write, but none that is in progress stays unmodified for this long.
        self._backend.delete_incomplete_writes(self._now - 6 * LEASE_SECONDS)

    def _remove_commits(self, garbage: set[str], expiring: set[str]) -> None:
        """Referrers go first, so that any commit left by a killed collector still has what it references."""
        dead = garbage | expiring
        sorter = TopologicalSorter[str](dict.fromkeys(dead, ()))
        for digest in dead:
            history_parents = garbage.intersection(self._get_parents(digest))
            for referenced in history_parents | (dead & self._find_derivation_parents(digest)):
                sorter.add(referenced, digest)
        sorter.prepare()
        while ready := sorter.get_ready():
            self._backend.write({get_expiry_path(digest): [] for digest in expiring.intersection(ready)})
            deleted = garbage.intersection(ready)
            self._backend.delete([get_hashed_path("commits", digest) for digest in deleted])
            self._backend.delete(map(get_expiry_path, deleted))
            sorter.done(*ready)

    def _find_dead_commits(self, candidates: set[str] | None = None) -> tuple[set[str], set[str]]:
        """Return the commits to delete and the commits to expire, optionally only among `candidates`."""
        # Read the claims before the refs: a writer releases its claims only after it has updated its ref.
        roots = read_claims(self._backend, self._now)
        refs = self._list_refs()
        roots |= {commit for ref in refs for commit in ref.iter_commits_since(self._grace_cutoff)}
        modified_times = self._load_commits()
        roots |= {digest for digest, modified in modified_times.items() if modified > self._grace_cutoff}
        reachable = self._find_reachable()
        expired = self._list_expired()
        stored = modified_times.keys() | expired
        unreachable = stored - reachable - find_closure(roots, self._get_parents)
        superseded: set[str] = set()
        if self._expiry_cutoff is not None:
            recent = {commit for ref in refs for commit in ref.iter_commits_since(self._expiry_cutoff)}
            superseded = reachable - roots - recent - self._find_merge_bases()
        if candidates is not None:
            unreachable, superseded = unreachable & candidates, superseded & candidates
        complete = modified_times.keys() - expired
        # A head that was written after the commits were listed is only in `reachable`.
        referrers = (complete | (reachable - expired)) - unreachable - superseded
        self._pin_parents(referrers, complete)
        # A pinned commit keeps its log, but the ancestors in that log lose their shapes.
        garbage = unreachable - find_closure((stored - unreachable) | self._pinned, self._get_parents)
        return garbage, (unreachable | superseded) - garbage - expired - self._pinned

    def _pin_parents(self, referrers: set[str], complete: set[str]) -> None:
        """Set `_pinned` to the commits in `complete` that `referrers` were transitively derived from."""

        def pin_parents(digest: str) -> set[str]:
            parents = complete & self._find_derivation_parents(digest, is_kept=True)
            self._pinned |= parents
            return parents

        self._pinned = set()
        find_closure(referrers, pin_parents)

    def _find_derivation_parents(self, digest: str, *, is_kept: bool = False) -> set[str]:
        """Return the commits that the shapes of a commit were derived from; none if it is unreadable."""
        try:
            return {parent.commit for parent in self._parent_commits.find(self._get_manifest(digest))}
        except CorruptionError as error:
            if is_kept:
                self._require_unused(digest, error)
            return set()

    def _require_unused(self, digest: str, error: CorruptionError) -> None:
        """Raise if the shapes of an unreadable commit are in use. Another collector may have deleted them."""
        is_referenced = digest in self._pinned or digest in self._find_reachable()
        if digest in self._read_heads() or (is_referenced and self._history.is_complete(digest)):
            raise _make_liveness_error(error) from None

    def _get_manifest(self, digest: str) -> str:
        return (self._commits.get(digest) or self._history.get_commit(digest)).manifest

    def _load_commits(self) -> dict[str, float]:
        """Add the readable commits to `_commits`, and return the modification time of every commit."""

        def load_commit(digest: str) -> None:
            with suppress(CorruptionError):
                self._commits[digest] = self._history.get_commit(digest)

        files = self._backend.walk("commits")
        modified_times = {digest: info.modified for info in files if (digest := parse_hashed_path(info.path))}
        list(self._backend.map(load_commit, modified_times.keys() - self._commits.keys()))
        return modified_times

    def _get_parents(self, digest: str) -> list[str]:
        """A missing commit has none, such as the ancestor of one that lost a race."""
        return self._commits[digest].parents if digest in self._commits else []

    def _list_expired(self) -> set[str]:
        return set(filter(is_hash, self._backend.list_children("expired")))

    def _list_refs(self) -> list[Ref]:
        datasets = list_dataset_names(self._backend)
        return [ref for dataset in datasets for ref in list_dataset_refs(self._backend, dataset)]

    def _read_heads(self) -> set[str]:
        return set(filter(None, map(Ref.read_commit, self._list_refs())))

    def _find_reachable(self) -> set[str]:
        try:
            return set(self._history.get_ancestry(*self._read_heads()))
        except CorruptionError as error:
            raise _make_liveness_error(error) from None

    def _find_merge_bases(self) -> set[str]:
        """Return the commits required to merge any two branches of a dataset later."""
        return {
            base
            for dataset in list_dataset_names(self._backend)
            for pair in combinations(set(self._store.list_refs(dataset, "branch").values()), 2)
            for base in self._history.find_merge_bases(*pair)
        }

    def _mark_live(self) -> Callable[[str], bool]:
        """Return a current liveness test for node and object hashes. Only new commits are traversed."""
        claims = read_claims(self._backend, self._now)
        commits = self._load_commits().keys() - self._list_expired() - self._dry_run_deleted
        for digest in commits | self._read_heads():
            try:
                self._mark_manifest(self._get_manifest(digest))
            except CorruptionError as error:
                self._require_unused(digest, error)
        live_nodes = self._traversal.visited_nodes
        return lambda digest: digest in claims or digest in self._live_objects or digest in live_nodes

    def _mark_manifest(self, root: str) -> None:
        for _, row in self._traversal.iter_new_rows(self._manifests, root):
            entry = Entry.decode(row.line)
            self._live_objects.update(ref.hash for ref in entry.list_objects().values())
            self._live_keys.update(stored.key for stored in entry.operators.values())

    def _list_hashes(self, directory: str) -> list[str]:
        shards = [f"{directory}/{prefix}" for prefix in self._backend.list_children(directory)]
        listings = self._backend.map(self._backend.list_children, shards)
        return [name for names in listings for name in names if is_hash(name)]

    def _get_size_if_collectable(self, digest: str) -> int | None:
        """Return the size of an object, or None if it is recent or is not the store's."""
        files = list(self._backend.walk(get_object_prefix(digest)))
        if files and all(info.modified <= self._grace_cutoff for info in files):
            is_object = all(is_object_file(digest, info.path) for info in files)
            return sum(info.size for info in files) if is_object else None
        return None

    def _sweep_batch(self, hashes: Collection[str], node_hashes: Container[str]) -> list[str]:
        """Delete the nodes and objects in `hashes` that are still dead, and return their hashes."""

        def delete(digest: str) -> str:
            if digest in node_hashes:
                self._backend.delete([get_hashed_path("manifests", digest)])
            else:
                self._backend.delete([get_metadata_path(digest)])
                self._backend.delete_directory(get_object_prefix(digest))
            return digest

        with Sweep(self._backend, hashes):
            is_live = self._mark_live()
            return list(self._backend.map(delete, [digest for digest in hashes if not is_live(digest)]))


def _make_liveness_error(error: CorruptionError) -> CorruptionError:
    return CorruptionError(f"cannot determine what is still in use, because {error}. Run `engine verify`")
