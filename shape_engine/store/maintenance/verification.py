"""Verifying every reference and checksum that is reachable from a branch, a tag or a derived shape."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import batched

from ...progress import Progress, skip_progress
from ..commit import History
from ..entry import Entry, ObjectRef, ParentCommit
from ..errors import CorruptionError
from ..manifest import Manifests, ManifestTraversal
from ..objects import map_objects, verify_object
from ..refs import list_dataset_refs
from ..repository import Repository

# The `Corruption.what` of a commit that derived shapes reference, and whose shapes the store lacks.
PARENT_COMMIT = "a parent commit"
_BATCH_SIZE = 50


@dataclass(frozen=True)
class Corruption:
    """One missing or corrupt item.

    Attributes:
        dataset: The name of the dataset.
        commit: The hash of a commit that references the item, preferably a head; None for a corrupt ref.
        shape: The name of the shape, if the item is an object.
        what: A spec string, or a description such as "the shape", "the labels" or "a manifest".
        problem: The error message.
        hash: The hash of the object, manifest node or commit.
    """

    dataset: str
    commit: str | None
    shape: str | None
    what: str
    problem: str
    hash: str | None = None

    def __str__(self) -> str:
        location = f"{self.dataset}@{self.commit[:12]}" if self.commit else self.dataset
        return f"{location}: {self.what}{f' of {self.shape}' if self.shape else ''}: {self.problem}"


@dataclass
class VerificationReport:
    """The result of a verification.

    Attributes:
        commits: The number of commits whose shapes were verified.
        objects: The number of distinct objects read.
        size: The total size in bytes of the arrays of the intact objects.
        damage: The items that are corrupt.
        repaired: The items that were corrupt and have been repaired.
    """

    commits: int = 0
    objects: int = 0
    size: int = 0
    damage: list[Corruption] = field(default_factory=list)
    repaired: list[Corruption] = field(default_factory=list)


class Verifier:
    """Verifies a store, bypassing every cache. A later run skips the objects that were found intact.

    Args:
        store: The store to verify.
        progress: Receives the number of shapes done in each dataset's first head.
    """

    def __init__(self, store: Repository, progress: Progress = skip_progress) -> None:
        self._backend = store.backend
        self._progress = progress
        self._intact_sizes: dict[str, int] = {}
        # The error message of each corrupt object in the current run, by hash.
        self._errors: dict[str, str] = {}
        self._verified_commits: set[str] = set()
        # The parent commits that are yet to be followed, each with a dataset and a commit that reference it.
        self._pending_parents: dict[ParentCommit, tuple[str, str]] = {}

    def run(self, datasets: list[str]) -> VerificationReport:
        """Verify all that is reachable from the branches and tags of `datasets`, given by name."""
        report = VerificationReport()
        self._errors.clear()
        self._verified_commits.clear()
        for dataset in datasets:
            heads = self._read_heads(dataset, report.damage)
            self._verify_commits(dataset, self._iter_commits(dataset, heads, report.damage), report)
        self._verify_parent_commits(report)
        report.damage = list(dict.fromkeys(report.damage))
        report.objects = len(self._intact_sizes) + len(self._errors)
        report.size = sum(self._intact_sizes.values())
        return report

    def _verify_commits(
        self, dataset: str, commits: Iterable[tuple[str, str]], report: VerificationReport
    ) -> None:
        manifests, traversal = Manifests(self._backend, use_cache=False), ManifestTraversal()
        corruptions: dict[tuple[str | None, ...], Corruption] = {}
        for commit, root in commits:
            report.commits += 1
            self._verified_commits.add(commit)
            for corruption in self._verify_manifest(dataset, commit, root, manifests, traversal):
                corruptions.setdefault((corruption.shape, corruption.what, corruption.hash), corruption)
        report.damage += corruptions.values()

    def _verify_parent_commits(self, report: VerificationReport) -> None:
        """Verify the commits that derived shapes reference, and the records of their ancestors."""
        history = History(self._backend, use_cache=False)
        while self._pending_parents:
            (dataset, digest), referrer = self._pending_parents.popitem()
            if digest in self._verified_commits:
                continue
            if history.is_complete(digest):
                commits = self._iter_commits(dataset, [digest], report.damage)
                self._verify_commits(dataset, [item for item in commits if item[0] == digest], report)
            else:
                problem = (
                    f"its shapes were derived from {dataset}@{digest[:12]}, which has expired or was not "
                    "copied. Restore that from a backup, or derive them again"
                )
                report.damage.append(Corruption(*referrer, None, PARENT_COMMIT, problem, digest))

    def _read_heads(self, dataset: str, corruptions: list[Corruption]) -> list[str]:
        """Return the commit of each branch and tag. Append failures to `corruptions`."""
        heads: list[str] = []
        for ref in list_dataset_refs(self._backend, dataset):
            try:
                heads += filter(None, [ref.read_commit()])
            except CorruptionError as error:
                corruptions.append(Corruption(dataset, None, None, f"the {ref.kind} {ref.name}", str(error)))
        return heads

    def _iter_commits(
        self, dataset: str, heads: list[str], corruptions: list[Corruption]
    ) -> Iterator[tuple[str, str]]:
        """Yield each unexpired commit and its manifest, heads first. Append failures to `corruptions`."""
        history = History(self._backend, use_cache=False)
        queue, visited = list(dict.fromkeys(heads)), set(heads)
        for digest in queue:
            try:
                commit = history.get_commit(digest)
            except CorruptionError as error:
                corruptions.append(Corruption(dataset, digest, None, "the commit", str(error), digest))
                continue
            queue += [parent for parent in commit.parents if parent not in visited]
            visited.update(commit.parents)
            if digest in heads or not history.is_expired(digest):
                yield digest, commit.manifest

    def _verify_manifest(
        self, dataset: str, commit: str, root: str, manifests: Manifests, traversal: ManifestTraversal
    ) -> list[Corruption]:
        def record_corrupt_node(digest: str, error: CorruptionError) -> None:
            corruptions.append(Corruption(dataset, commit, None, "a manifest", str(error), digest))

        corruptions: list[Corruption] = []
        is_first_manifest, done_count = not traversal.visited_nodes, 0
        for rows in batched(traversal.iter_new_rows(manifests, root, record_corrupt_node), _BATCH_SIZE):
            entries = {name: Entry.decode(row.line) for name, row in rows}
            for parent in filter(None, (entry.parent_commit for entry in entries.values())):
                self._pending_parents.setdefault(parent, (dataset, commit))
            objects = {name: entry.list_objects() for name, entry in entries.items()}
            self._verify_objects({ref.hash: ref for refs in objects.values() for ref in refs.values()})
            corruptions += [
                Corruption(dataset, commit, name, description, self._errors[ref.hash], ref.hash)
                for name, refs in objects.items()
                for description, ref in refs.items()
                if ref.hash in self._errors
            ]
            done_count += len(rows)
            if is_first_manifest:
                self._progress(f"verifying {dataset}", done_count, len(manifests.get_node(root)))
        return corruptions

    def _verify_objects(self, refs: dict[str, ObjectRef]) -> None:
        def verify(ref: ObjectRef) -> None:
            try:
                verify_object(self._backend, ref)
                self._intact_sizes[ref.hash] = ref.size
            except CorruptionError as error:
                self._errors[ref.hash] = str(error)

        unread = [
            refs[digest] for digest in refs if digest not in self._intact_sizes and digest not in self._errors
        ]
        list(map_objects(self._backend, verify, unread))
