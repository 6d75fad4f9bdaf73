"""Branches and tags. Each is a log of create-only files, so exactly one of two racing updates succeeds."""

import json
import random
import secrets
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple
from urllib.parse import unquote

from ..errors import UsageError
from .backends.base import Backend
from .backends.fsync import IS_WINDOWS
from .errors import CorruptionError
from .layout import encode_json, encode_path_segment, is_hash

MAIN = "main"
type RefKind = Literal["branch", "tag"]

_DIRECTORIES: dict[RefKind, str] = {"branch": "branches", "tag": "tags"}
# File names count down from this, so that S3 lists the newest first.
_MAX_SEQUENCE_NUMBER = 10**10 - 1


class RefState(NamedTuple):
    """A ref after `sequence_number` updates. `commit` is None if it never existed or was removed."""

    sequence_number: int
    commit: str | None


@dataclass(frozen=True)
class Ref:
    """A handle to a branch or tag of a dataset, which need not exist."""

    backend: Backend
    dataset: str
    kind: RefKind
    name: str

    def __str__(self) -> str:
        return f"{self.dataset}@{self.name}"

    @property
    def directory(self) -> str:
        """The directory of the ref's log."""
        return f"{self._kind_directory}/{encode_path_segment(self.name, self.kind)}"

    @property
    def _kind_directory(self) -> str:
        return _get_refs_directory(self.dataset, self.kind)

    def read_state(self, *, ignore_corruption: bool = False) -> RefState:
        """Return the current state.

        Args:
            ignore_corruption: Treat a corrupt newest update as a removal, so that it can be overwritten.

        Raises:
            CorruptionError: If the newest update is corrupt, or the log contains a foreign file.
            UsageError: If the file system would resolve the name to another that differs only in case.
        """
        if not self.backend.is_case_sensitive():
            _require_exact_spelling(self.backend, "refs", self.dataset, "dataset")
            _require_exact_spelling(self.backend, self._kind_directory, self.name, self.kind)
        if (sequence_number := self._find_newest_update()) == 0:
            return RefState(0, None)
        try:
            return RefState(sequence_number, self._read_update(sequence_number))
        except CorruptionError as error:
            if ignore_corruption:
                return RefState(sequence_number, None)
            previous = self._read_update(sequence_number - 1) if sequence_number > 1 else None
            hint = f"; its previous commit was {previous[:12]}" if previous else ""
            raise CorruptionError(f"{error}. Reset it with `engine {self.kind} --force`{hint}") from None

    def read_commit(self) -> str | None:
        """Return the hash of the current commit, or None if the ref does not exist."""
        return self.read_state().commit

    def try_update(self, state: RefState, commit: str | None) -> bool:
        """Point the ref at `commit`, or remove it. Return False if it has been updated since `state`."""
        # On a repeated request, the token distinguishes our own file from another writer's equal update.
        content = encode_json({"commit": commit, "token": secrets.token_hex(8)})
        return self.backend.create(self._get_path(state.sequence_number + 1), content)

    def retry_with_backoff(self, *, ignore_corruption: bool = False) -> Iterator[RefState]:
        """Yield `read_state` for each attempt at `try_update`, with randomized exponential backoff."""
        # With the global generator, forked or seeded writers would all sleep equally long.
        rng = random.SystemRandom()
        backoff_factor = 1
        while True:
            start_time = time.monotonic()
            yield self.read_state(ignore_corruption=ignore_corruption)
            backoff_factor = min(2 * backoff_factor, 16)
            time.sleep(rng.uniform(0, min(backoff_factor * (time.monotonic() - start_time), 5)))

    def validate_name(self) -> None:
        """Raise UsageError if a name is invalid, is that of the other kind of ref, or clashes in case."""
        other_kind: RefKind = "tag" if self.kind == "branch" else "branch"
        encode_path_segment(self.name, self.kind)
        if replace(self, kind=other_kind).read_commit():
            raise UsageError(f"{self} is a {other_kind}, not a {self.kind}")
        if IS_WINDOWS and (self.dataset.endswith(".") or self.name.endswith(".")):
            raise UsageError(f"{self} has a name that ends in '.', which Windows drops; use another name")
        # On every back end, so that the store can be moved to a case-insensitive file system.
        self._require_distinct_names()

    def iter_commits_since(self, timestamp: float) -> Iterator[str]:
        """Yield the commits that the ref has pointed at after the storage time `timestamp`, newest first."""
        for sequence_number in range(self.read_state().sequence_number, 0, -1):
            if commit := self._read_update(sequence_number):
                yield commit
            info = self.backend.stat(self._get_path(sequence_number))
            if info is None or info.modified <= timestamp:
                return

    def _require_distinct_names(self) -> None:
        """Raise UsageError if the dataset or the ref is new, and equals an existing one but for case."""
        for other in _list_spellings(self.backend, "refs", self.dataset, "dataset") - {self.dataset}:
            if has_refs(self.backend, other) and not has_refs(self.backend, self.dataset):
                raise _make_spelling_error("dataset", self.dataset, other)
        for other in _list_spellings(self.backend, self._kind_directory, self.name, self.kind) - {self.name}:
            if replace(self, name=other).read_commit() and not self.read_commit():
                raise _make_spelling_error(self.kind, self.name, other)

    def _find_newest_update(self) -> int:
        """Return the greatest sequence number in the log, or 0 if it is empty."""
        if (file_name := self.backend.find_first_file(self.directory)) is None:
            return 0
        sequence_number = self._parse_file_name(file_name)
        # Some buckets list keys in no order. The log has no gaps, so only its newest file has no successor.
        if self.backend.is_remote and self.backend.stat(self._get_path(sequence_number + 1)):
            return self._parse_file_name(self.backend.list_children(self.directory)[0])
        return sequence_number

    def _parse_file_name(self, file_name: str) -> int:
        if not file_name.isdecimal():
            raise CorruptionError(f"{self.directory}/{file_name} does not belong in the store")
        return _MAX_SEQUENCE_NUMBER - int(file_name)

    def _get_path(self, sequence_number: int) -> str:
        return f"{self.directory}/{_MAX_SEQUENCE_NUMBER - sequence_number:010}"

    def _read_update(self, sequence_number: int) -> str | None:
        path = self._get_path(sequence_number)
        with suppress(ValueError, KeyError, TypeError):
            commit: str | None = json.loads(self.backend.read(path) or b"")["commit"]
            if commit is None or is_hash(commit):
                return commit
        raise CorruptionError(f"the {self.kind} {self} is corrupt: {path} names no commit")


def list_dataset_names(backend: Backend) -> list[str]:
    """Return the name of every dataset that has ever had a ref, including removed ones."""
    return [unquote(name) for name in backend.list_children("refs")]


def list_dataset_refs(backend: Backend, dataset: str) -> list[Ref]:
    """Return the branches and then the tags of `dataset`, including removed ones."""
    return [
        Ref(backend, dataset, kind, unquote(name))
        for kind in _DIRECTORIES
        for name in backend.list_children(_get_refs_directory(dataset, kind))
    ]


def has_refs(backend: Backend, dataset: str) -> bool:
    """Return whether `dataset` has a branch or a tag that has not been removed."""
    return any(map(Ref.read_commit, list_dataset_refs(backend, dataset)))


def split_ref(text: str) -> tuple[str, str | None]:
    """Split `NAME[@REF]` into NAME and REF; REF is None if there is no "@"."""
    name, separator, ref = text.partition("@")
    return name, ref if separator else None


def _list_spellings(backend: Backend, directory: str, name: str, name_type: str) -> set[str]:
    """Return the names in `directory` that equal `name` but for case and final dots, which Windows drops."""
    folded = encode_path_segment(name, name_type).lower().rstrip(".")
    children = backend.list_children(directory)
    return {unquote(child) for child in children if child.lower().rstrip(".") == folded}


def _require_exact_spelling(backend: Backend, directory: str, name: str, name_type: str) -> None:
    if (spellings := _list_spellings(backend, directory, name, name_type)) and name not in spellings:
        raise _make_spelling_error(name_type, name, min(spellings))


def _make_spelling_error(name_type: str, name: str, other: str) -> UsageError:
    return UsageError(
        f"the {name_type} name {name!r} differs from the store's {other!r} only in case or a final '.', "
        f"which some file systems ignore; use {other!r} or another name"
    )


def _get_refs_directory(dataset: str, kind: RefKind) -> str:
    return f"refs/{encode_path_segment(dataset, 'dataset')}/{_DIRECTORIES[kind]}"
