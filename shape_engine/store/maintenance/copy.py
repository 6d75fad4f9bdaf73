"""Copying a dataset between stores. Commits keep their hashes, so a run's reference to one stays valid."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import batched, filterfalse

from ...progress import Progress, skip_progress
from ..dataset import Dataset
from ..entry import Entry, ObjectRef
from ..errors import ConflictError, CorruptionError
from ..layout import get_expiry_path, get_hashed_path
from ..leases import Lease
from ..manifest import ManifestTraversal, compress_node
from ..objects import (
    find_intact_object,
    get_object_prefix,
    has_all_files,
    map_objects,
    read_object,
    write_object,
)
from ..parent_commits import ParentCommits, find_closure
from ..refs import MAIN, Ref
from ..repository import Repository

_BATCH_SIZE = 200


@dataclass
class CopyResult:
    """The result of a copy.

    Attributes:
        dataset: `NAME@REF` in the target store.
        commit: The hash of the commit there.
        objects: The number of objects transferred.
        size: The total size of their arrays in bytes.
    """

    dataset: str
    commit: str
    objects: int = 0
    size: int = 0


def copy(
    source: Dataset,
    target: Repository,
    ref: Ref,
    *,
    history: bool = False,
    progress: Progress = skip_progress,
) -> CopyResult:
    """Transfer what `target` lacks of a commit and of those that it was derived from, then point `ref` at it.

    Args:
        source: The dataset at the commit to copy.
        target: The destination store.
        ref: A branch or tag in `target`. A branch that is already ahead of `source` is left unchanged.
        history: Transfer the shapes of earlier commits too, and not only their records.
        progress: Receives the number of shapes done.

    Raises:
        ConflictError: If `ref` is a tag of another commit, or a branch that has diverged.
        CorruptionError: If an object of `source` is corrupt.
    """
    source_history, backend = source.store.history, target.backend
    ref.validate_name()
    head = ref.read_commit()
    if not _can_fast_forward(ref, head, source, target):
        return CopyResult(str(ref), head or source.commit)
    with target.create_lease() as lease:
        transfer = _Transfer(source.store, target, lease, CopyResult(str(ref), source.commit), progress)
        if head:
            target.claim_commit(ref.dataset, head, lease)
            transfer.skip_manifest(target.history.get_commit(head).manifest)
        earlier_commits = source_history.get_ancestry(source.commit) if history else {}
        transfer.send_commits({source.commit, *filterfalse(source_history.is_expired, earlier_commits)})
        for state in ref.retry_with_backoff():
            if state.commit == source.commit or not _can_fast_forward(ref, state.commit, source, target):
                break
            if ref.try_update(state, source.commit):
                break
        # NAME without a ref must resolve wherever the dataset exists.
        main = Ref(backend, ref.dataset, "branch", MAIN)
        if (state := main.read_state()).commit is None:
            main.try_update(state, source.commit)
    return transfer.result


def copy_unreferenced_commit(source: Repository, target: Repository, commit: str) -> None:
    """Transfer the hash `commit` like `copy`, but update no ref: a derived shape in `target` references it.

    Raises:
        CorruptionError: If the commit or one of its objects is corrupt in `source`.
    """
    with target.create_lease() as lease:
        _Transfer(source, target, lease, CopyResult("", commit), skip_progress).send_commits({commit})


def _can_fast_forward(ref: Ref, head: str | None, source: Dataset, target: Repository) -> bool:
    """Return whether `ref` may move from `head` to the source's commit; False if it is already ahead."""
    if head is None or head == source.commit:
        return True
    if ref.kind == "tag":
        raise ConflictError(f"the tag {ref} in {target.url} names another commit; set `name` to a new one")
    if head in source.store.history.get_ancestry(source.commit):
        return True
    if source.commit in target.history.get_ancestry(head) and not target.history.is_expired(source.commit):
        return False
    raise ConflictError(
        f"{ref} in {target.url} has commits that the source lacks. Copy to a new branch with "
        f'`name="{ref.dataset}@incoming"`, then merge that'
    )


class _Transfer:
    """Transfers commits, manifests and objects, each at most once, and counts the objects in `result`."""

    def __init__(
        self, source: Repository, target: Repository, lease: Lease, result: CopyResult, progress: Progress
    ) -> None:
        self.result = result
        self._source = source
        self._target = target
        self._lease = lease
        self._progress = progress
        self._traversal = ManifestTraversal()
        self._sent_hashes: set[str] = set()

    def skip_manifest(self, root: str) -> None:
        """Exclude from later transfers a manifest that is complete in the target."""
        for _ in self._traversal.iter_new_rows(self._target.manifests, root):
            pass

    def send_commits(self, commits: set[str]) -> None:
        """Transfer `commits` and those that they were derived from in full, and their ancestors' records."""
        source_history, target_history = self._source.history, self._target.history
        complete_commits = self._add_parent_commits(commits)
        ancestry = source_history.get_ancestry(*complete_commits)
        self._lease.claim(ancestry)
        for digest in filter(target_history.is_complete, complete_commits - commits):
            self.skip_manifest(ancestry[digest].manifest)
        for digest in filter(complete_commits.__contains__, ancestry):
            self._send_manifest(ancestry[digest].manifest)
        backend = self._target.backend
        commit_paths = [get_hashed_path("commits", digest) for digest in ancestry]
        statuses = zip(ancestry, backend.map(backend.stat, commit_paths), strict=True)
        new_records = {digest: ancestry[digest].encode() for digest, status in statuses if status is None}
        # A record without an expiry marker implies that the shapes exist, so the markers are written first.
        backend.write({get_expiry_path(digest): [] for digest in new_records.keys() - complete_commits})
        backend.delete(map(get_expiry_path, filter(target_history.is_expired, complete_commits)))
        backend.write_hashed("commits", new_records)
        backend.sync(commit_paths)

    def _add_parent_commits(self, commits: Collection[str]) -> set[str]:
        """A parent that the source has lost is left out. Verifying either store reports it."""
        history, parent_commits = self._source.history, ParentCommits(self._source.manifests)

        def list_parents(digest: str) -> list[str]:
            parents = parent_commits.find(history.get_commit(digest).manifest)
            return [parent.commit for parent in parents if history.is_complete(parent.commit)]

        return find_closure(commits, list_parents)

    def _send_manifest(self, root: str) -> None:
        """Transfer a manifest's objects, and then its nodes."""
        manifests = self._source.manifests
        node_hashes = [digest for digest, _ in manifests.iter_nodes(root, self._traversal.visited_nodes)]
        total_count, done_count = len(manifests.get_node(root)), 0
        for rows in batched(self._traversal.iter_new_rows(manifests, root), _BATCH_SIZE):
            self._progress("copying", done_count, total_count)
            for fraction in self._send_entries({name: Entry.decode(row.line) for name, row in rows}):
                self._progress("copying", done_count + int(fraction * (len(rows) - 1)), total_count)
            done_count += len(rows)
        self._lease.claim(node_hashes)
        for hashes in batched(node_hashes, _BATCH_SIZE):
            files = {digest: compress_node(manifests.get_node(digest).encode()) for digest in hashes}
            self._target.backend.write_hashed("manifests", files)
        self._progress("copying", total_count, total_count)

    def _send_entries(self, entries: dict[str, Entry]) -> Iterator[float]:
        """Transfer the objects of `entries`, yielding the fraction done after each."""
        refs, descriptions = {}, {}
        index_entries: dict[str, bytes] = {}
        for name, entry in entries.items():
            index_entries |= {stored.key: stored.object.hash.encode() for stored in entry.operators.values()}
            for description, ref in entry.list_objects().items():
                if ref.hash not in self._sent_hashes:
                    refs[ref.hash], descriptions[ref.hash] = ref, f"{description} of {name}"
        self._lease.claim(refs)
        # Requests are concurrent if either store is remote.
        backend = self._target.backend if self._target.backend.is_remote else self._source.backend
        results = map_objects(
            backend, lambda ref: self._send_object(ref, descriptions[ref.hash]), refs.values()
        )
        for count, (ref, was_sent) in enumerate(results, 1):
            self.result.objects += was_sent
            self.result.size += was_sent * ref.size
            yield count / len(refs)
        self._target.backend.sync([get_object_prefix(digest) for digest in refs])
        self._sent_hashes.update(refs)
        # With the cache index entries, the target does not recompute the source's results.
        self._target.backend.write_hashed("done", index_entries, durable=False)

    def _send_object(self, ref: ObjectRef, description: str) -> bool:
        backend = self._target.backend
        # Remote writes are atomic and durable, and reading an object back would cost as much as sending it.
        if has_all_files(backend, ref) if backend.is_remote else find_intact_object(backend, ref.hash):
            return False
        try:
            payload = read_object(self._source.backend, ref, use_cache=False)
        except CorruptionError as error:
            raise CorruptionError(f"cannot copy {description} from {self._source.url}: {error}") from None
        write_object(backend, ref, payload, durable=False)
        return True
