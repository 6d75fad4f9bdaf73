"""Batching the entry updates of a run into commits on one branch."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cached_property, partial
from typing import Any

from ..errors import NotFoundError, UsageError
from ..ops.core.spec import CleanedSurface, Spec
from ..store.dataset import Dataset
from ..store.entry import Entry
from ..store.errors import StoreError
from ..store.layout import encode_path_segment
from ..store.leases import Lease
from ..store.manifest import Change
from ..store.refs import MAIN, split_ref
from ..store.store import Store, StoreLike, open_store
from .jobs import EntryUpdate

_SECONDS_BETWEEN_COMMITS = 30
_MAX_OPERATORS_PER_COMMIT = 20_000


class CommitBatcher:
    """The branch that a run writes to, and the updates pending for its next commit.

    The arguments are those of `Coordinator`.

    Attributes:
        name: the dataset's name, without a ref.
        dataset: the branch at the start of the run or after its last commit; None for a new dataset.
        preconditions: called with the head that the next commit would follow, if another writer has moved
            it. One that raises prevents the commit.
    """

    def __init__(self, store: StoreLike, dataset: str, branch: str | None, message: str) -> None:
        self.name, ref = split_ref(dataset)
        if None not in (ref, branch) and ref != branch:
            raise UsageError(f'{dataset} and `branch="{branch}"` name different branches')
        self._store_location = store
        self._branch = branch or ref or MAIN
        self._message = message
        encode_path_segment(self.name, "dataset")
        encode_path_segment(self._branch, "branch")
        try:
            refs = open_store(store).list_refs(self.name)
        except NotFoundError:
            refs = {}
        self.dataset: Dataset | None = None
        self._branch_is_new = False
        # Only `branch` creates a branch, so that a typo in NAME@REF is an error.
        if self._branch in refs or (ref not in (None, MAIN) and branch is None):
            self.dataset = self.store.dataset(f"{self.name}@{self._branch}")
        elif MAIN in refs:
            self.dataset = Dataset(self.store, self.name, refs[MAIN], self._branch)
            self._branch_is_new = True
        self.preconditions: list[Callable[[Dataset], None]] = []
        self._cleanup = ExitStack()
        self._pending: dict[str, EntryUpdate] = {}
        self._pending_operator_count = 0
        self._last_commit_time = time.monotonic()

    @cached_property
    def store(self) -> Store:
        """The store. It is created on first use, so that an invalid option leaves no empty store."""
        return open_store(self._store_location, create=True)

    @cached_property
    def lease(self) -> Lease:
        """The lease that protects the run's uncommitted objects from garbage collection."""
        return self._cleanup.enter_context(self.store.create_lease())

    @property
    def head(self) -> str | None:
        """The commit of `dataset`."""
        return None if self.dataset is None else self.dataset.commit

    def close(self) -> None:
        """Release the lease. Pending updates are not committed."""
        self._cleanup.close()

    def require_writable(self, missing_specs: Sequence[Spec[Any]] = ()) -> None:
        """Raise StoreError if the store is read-only, or the ref is a tag or a commit.

        Args:
            missing_specs: the operators to add, if the run adds nothing else. The error then includes
                the command that computes them.
        """
        if self.dataset is not None and self.dataset.branch is None:
            problem, hint = f"{self.name}@{self._branch} is a tag or a commit, which never changes", "Run"
        elif not self.store.is_writable():
            problem, hint = f"the store {self.store.url} is read-only", "A user with write access must run"
        else:
            return
        if self.dataset is None or not missing_specs:
            raise StoreError(f"nothing can be added: {problem}")
        command = self.dataset.format_compute_command(
            spec for spec in missing_specs if spec != CleanedSurface()
        )
        raise StoreError(f"operators are missing, and {problem}. {hint}:\n  {command}")

    def add(self, update: EntryUpdate) -> None:
        """Queue `update` for the next commit, replacing any pending update of the same shape."""
        self._pending[update.name] = update
        self._pending_operator_count += len(update.operators)

    def commit_if_due(self) -> None:
        """Commit if the commit interval has elapsed or the batch is full."""
        is_overdue = time.monotonic() - self._last_commit_time > _SECONDS_BETWEEN_COMMITS
        if is_overdue or self._pending_operator_count > _MAX_OPERATORS_PER_COMMIT:
            self.commit()

    def commit(self) -> None:
        """Commit the pending updates, if there are any, and create the branch if it is new."""
        if self._pending or self._branch_is_new:
            self.require_writable()
            changes: dict[str, Change] = {**self._pending}
            if changes and self.preconditions:
                name = next(iter(changes))
                changes[name] = partial(self._check_preconditions, changes[name])
            head = self.store.commit(
                self.name, changes, message=self._message, branch=self._branch, lease=self.lease
            )
            self.dataset = Dataset(self.store, self.name, head, self._branch)
            self._pending, self._pending_operator_count, self._branch_is_new = {}, 0, False
            self.preconditions = []
        self._last_commit_time = time.monotonic()

    def _check_preconditions(self, change: Change, entry: Entry | None) -> Entry | None:
        """A change is applied between reading and swapping the ref, so it sees the commit's parent."""
        refs = self.store.list_refs(self.name, "branch")
        if (head := refs.get(self._branch, refs.get(MAIN))) and head != self.head:
            for precondition in self.preconditions:
                precondition(Dataset(self.store, self.name, head, self._branch))
        return change(entry)
