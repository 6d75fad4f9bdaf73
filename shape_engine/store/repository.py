"""The version-control layer of a store: refs, commits, manifests and objects."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

from natsort import natsorted

from ..errors import NotFoundError, suggest
from ..ops.core.result import Payload
from .backends.base import Backend
from .commit import Commit, History
from .entry import ObjectRef
from .errors import CorruptionError
from .layout import get_hashed_path
from .leases import Lease
from .manifest import Change, ManifestEdit, Manifests
from .objects import get_metadata_path, get_object_prefix, read_object
from .refs import MAIN, Ref, RefKind, has_refs, list_dataset_names, list_dataset_refs
from .writer import Writer


class Repository:
    """Reads and writes a store in terms of hashes and entries. `Dataset` and `Store` are built on it.

    It can be pickled, shared between threads and used on both sides of a fork.

    Attributes:
        backend: The storage back end.
        url: The absolute address, which reopens the store from any working directory.
        identity: A random ID, fixed when the store was created.
        history: The reader of commits.
        manifests: The reader of manifests.
    """

    def __init__(self, backend: Backend, identity: str) -> None:
        self.backend = backend
        self.url = backend.url
        self.identity = identity
        self.history = History(backend)
        self.manifests = Manifests(backend)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.url!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.backend, self.identity)

    def is_writable(self) -> bool:
        """Return whether this process has write access."""
        return self.backend.is_writable()

    def list_datasets(self) -> list[str]:
        """Return the names of the datasets that have a branch or a tag, in natural order."""
        return natsorted(name for name in list_dataset_names(self.backend) if has_refs(self.backend, name))

    def list_refs(self, dataset: str, kind: RefKind | None = None) -> dict[str, str]:
        """Return the commit hash of each branch and tag of `dataset` by name, optionally of one `kind`."""
        refs = [ref for ref in list_dataset_refs(self.backend, dataset) if kind in (None, ref.kind)]
        commits = self.backend.map(Ref.read_commit, refs)
        return {ref.name: commit for ref, commit in zip(refs, commits, strict=True) if commit}

    def require_dataset(self, name: str) -> str:
        """Return `name`, or raise NotFoundError if there is no such dataset."""
        if not self.list_refs(name):
            hint = suggest(name, self.list_datasets())
            raise NotFoundError(f"the store {self.url} has no dataset {name!r}. {hint}")
        return name

    def require_unexpired(self, dataset: str, commit: str) -> None:
        """Raise NotFoundError if the store has the record of `commit` but not its shapes."""
        if self.history.is_expired(commit) and commit not in self.list_refs(dataset).values():
            raise NotFoundError(
                f"the store has only the log entry of {dataset}@{commit[:12]}: its shapes have expired, "
                "or were not copied here"
            )

    def read(self, ref: ObjectRef) -> Payload:
        """Return the arrays and attributes of an object, or raise CorruptionError."""
        return read_object(self.backend, ref)

    def create_lease(self) -> Lease:
        """Return a lease. Hold it in a `with` block from before the first write until the last commit."""
        return Lease(self.backend)

    def open_writer(self, lease_id: str) -> Writer:
        """Return an object writer under the lease `lease_id`, which another process may hold."""
        return Writer(self.backend, lease_id)

    def commit(
        self,
        dataset: str,
        changes: Mapping[str, Change],
        *,
        message: str,
        branch: str = MAIN,
        lease: Lease | None = None,
    ) -> str:
        """Apply `changes` at the head of a branch. If they change nothing, no commit is created.

        Args:
            dataset: The name of the dataset, which is created if necessary.
            changes: By shape name, a function from its entry (None if it has none) to its new entry (None
                to remove it). Each is called again if another writer commits first.
            message: The commit message.
            branch: The name of the branch. A new branch starts from main, if main exists.
            lease: The lease under which the new objects were written.

        Returns:
            The hash of the new head, once it is durable.

        Raises:
            CorruptionError: If a new entry references an object that is not in the store.
            NotFoundError: If a new entry was derived from a commit that has expired or been collected.
            UsageError: If `dataset` or `branch` is an invalid name, or `branch` is a tag.
        """
        ref = Ref(self.backend, dataset, "branch", branch)
        with nullcontext(lease) if lease and lease.is_valid else self.create_lease() as lease:
            for state in ref.retry_with_backoff():
                parent = state.commit or self._claim_branch_point(ref, lease)
                old_root = self.history.get_commit(parent).manifest if parent else None
                edit = ManifestEdit(self.manifests, old_root, changes)
                for derived_from in edit.new_parents:
                    self.claim_commit(derived_from.dataset, derived_from.commit, lease)
                if parent and edit.root == old_root:
                    head = parent
                else:
                    head = self.write_commit(dataset, edit, [parent] if parent else [], message, lease)
                if head == state.commit or ref.try_update(state, head):
                    break
        return head

    def write_commit(
        self, dataset: str, edit: ManifestEdit, parents: list[str], message: str, lease: Lease
    ) -> str:
        """Durably write a commit of `edit`, claimed under `lease`, and return its hash. No ref is updated.

        Raises:
            CorruptionError: If a new object of `edit` is not in the store.
        """
        commit = Commit.create(dataset, edit.root, parents, message)
        lease.claim([commit.hash, *edit.files, *edit.new_objects])
        statuses = self.backend.map(self.backend.stat, map(get_metadata_path, edit.new_objects))
        for description, status in zip(edit.new_objects.values(), statuses, strict=True):
            if status is None:
                raise CorruptionError(f"nothing was committed: {description} is not in the store {self.url}")
        if self.backend.get_volume_id():
            self.backend.sync([get_object_prefix(digest) for digest in edit.new_objects])
        self.backend.write_hashed("manifests", edit.files)
        self.backend.write_hashed("commits", {commit.hash: commit.encode()})
        return commit.hash

    def claim_commit(self, dataset: str, commit: str, lease: Lease) -> None:
        """Protect `commit`, and all that it references, from garbage collection while `lease` is held.

        Raises:
            NotFoundError: If the commit has already expired or been collected.
        """
        lease.claim([commit])
        if self.backend.stat(get_hashed_path("commits", commit)) is None:
            raise NotFoundError(f"{dataset}@{commit[:12]} was removed, and has been garbage-collected")
        self.require_unexpired(dataset, commit)

    def _claim_branch_point(self, ref: Ref, lease: Lease) -> str | None:
        ref.validate_name()
        main = Ref(self.backend, ref.dataset, "branch", MAIN)
        claimed = None
        # A commit that is still the head after it was claimed cannot have expired.
        while (head := main.read_commit()) and head != claimed:
            lease.claim([claimed := head])
        return head
