"""Deciding the split of each source, and rejecting what would move a shape or duplicate it across splits."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from ..errors import EngineError
from ..io.sources.discovery import Source
from ..store.dataset import Dataset
from ..store.splits import SPLIT_PRIORITIES, format_names
from .jobs import EntryUpdate, Job, StoredShape

type Splits = Mapping[str, str | None]


def assign_splits(
    sources: Sequence[Source], requested: Splits, dataset: Dataset | None, *, reassign_splits: bool
) -> Splits:
    """Return the splits to set, by shape name. A shape that is not listed keeps its stored split.

    Args:
        sources: the files to ingest.
        requested: the splits from ranges or a metadata table, which take precedence over directory names.
            None is an explicit request for no split.
        dataset: the dataset before the ingest, or None if it is new.
        reassign_splits: whether a shape may leave its stored split, or the split of its directory.

    Raises:
        EngineError: if a shape would move, or a new shape of an existing dataset was given no split.
    """
    stored = {} if dataset is None else dataset.get_splits()
    splits = {**_get_directory_splits(sources, stored, reassign_splits), **requested}
    if not reassign_splits:
        _check_directories(sources, splits, stored)
        moves = [
            f"{name} ({previous} to {splits[name] or 'none'})"
            for name, previous in stored.items()
            if previous and splits.get(name, previous) != previous
        ]
        if moves:
            raise EngineError(
                f"{len(moves)} shapes would move to another split: {format_names(moves)}. To add files, "
                'ingest only those, as with `split="train"`. To move shapes, use `reassign_splits=True`'
            )
    unassigned = [
        source.name for source in sources if source.name not in stored and source.name not in splits
    ]
    if unassigned and stored and any([*stored.values(), *splits.values()]):
        raise EngineError(
            f"{len(unassigned)} new shapes would be in no split: {format_names(unassigned)}. Cover them with "
            '`split`, or ingest only those, as with `split="train"` or `split="none"`'
        )
    return splits


def _get_directory_splits(sources: Sequence[Source], stored: Splits, reassign_splits: bool) -> Splits:
    splits = {source.name: source.directory_split for source in sources if source.directory_split}
    is_train_only, is_split = set(splits.values()) == {"train"}, any(stored.values())
    if reassign_splits:
        return splits
    if stored and not is_split:
        # Every shape of an unsplit dataset is a training shape already.
        return {} if is_train_only else splits

    def should_keep_stored_split(name: str) -> bool:
        # An earlier `split` may have held out part of the training directory.
        is_held_out = splits[name] == "train" and (stored[name] == "val" or is_train_only)
        return stored[name] is None or is_held_out

    return {
        name: split
        for name, split in splits.items()
        if name not in stored or not should_keep_stored_split(name)
    }


def _check_directories(sources: Sequence[Source], splits: Splits, stored: Splits) -> None:
    """Reject ranges or a table that would take files out of a val or test directory to learn from them."""
    if len({source.directory_split for source in sources}) == 1:
        return
    conflicts = [
        f"{source.name} ({source.directory_split} to {split})"
        for source in sources
        if (split := splits.get(source.name))
        and split != stored.get(source.name)
        and SPLIT_PRIORITIES.get(split, 0) < SPLIT_PRIORITIES.get(source.directory_split, 0)
    ]
    if conflicts:
        raise EngineError(
            f"{len(conflicts)} shapes would leave the split that their directory names: "
            f"{format_names(conflicts)}. Omit `split` and any split column to follow the directories, or use "
            "`reassign_splits=True`"
        )


class DuplicateGuard:
    """Keeps one geometry out of two splits. A conflict that `dataset` has already is not an error.

    Args:
        dataset: the dataset before the ingest, or None if it is new.
        splits: the result of `assign_splits`.
    """

    def __init__(self, dataset: Dataset | None, splits: Splits) -> None:
        self._dataset, self._splits = dataset, splits
        self._stored_splits = {} if dataset is None else dataset.get_splits()

    def check_jobs(self, jobs: Iterable[Job]) -> None:
        """Raise EngineError if an unchanged shape would join another split than one with its geometry."""
        for job in jobs:
            if isinstance(job, StoredShape) and (reason := self._find_conflict(job.name, job.fields)):
                raise EngineError(f"{job.name}: {reason}")

    def find_rejection(self, update: EntryUpdate) -> str | None:
        """Return why a shape that a worker has read cannot be stored, or None if it can."""
        return self._find_conflict(update.name, update.fields) if "shape" in update.fields else None

    def _find_conflict(self, name: str, fields: Mapping[str, Any]) -> str | None:
        split = self._get_split(name)
        is_moved = split != self._stored_splits.get(name)
        if split is None or not (is_moved or "shape" in fields):
            return None
        entry = None if self._dataset is None else self._dataset.find_entry(name)
        stored_hash = entry.shape.hash if entry else ""
        shape_hash = fields["shape"].hash if "shape" in fields else stored_hash
        if not is_moved and shape_hash == stored_hash:
            return None
        for other_split, other_name in self._names_by_hash[shape_hash].items():
            if other_split != split:
                return (
                    f"it would be in {split}, but has the same geometry as {other_name} in {other_split}. "
                    f"Give both the same split, omit it, or remove {other_name} with `engine rm`"
                )
        self._names_by_hash[shape_hash].setdefault(split, name)
        return None

    def _get_split(self, name: str) -> str | None:
        return self._splits.get(name, self._stored_splits.get(name))

    @cached_property
    def _names_by_hash(self) -> dict[str, dict[str, str]]:
        """By shape hash and then by split, the name of one such shape."""
        names: dict[str, dict[str, str]] = defaultdict(dict)
        for name, entry in () if self._dataset is None else self._dataset.iter_entries():
            if split := self._get_split(name):
                names[entry.shape.hash].setdefault(split, name)
        return names
