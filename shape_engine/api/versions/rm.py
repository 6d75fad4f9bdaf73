"""Removing shapes, operators or a whole dataset."""

from collections import Counter
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from ...errors import NotFoundError, UsageError, suggest
from ...ops.core.registry import parse_spec
from ...ops.core.spec import CleanedSurface
from ...store.dataset import Dataset
from ...store.errors import ConflictError
from ...store.manifest import Change, make_constant_change
from ...store.ref_updates import remove_ref
from ...store.refs import RefKind, split_ref
from ...store.store import Store, StoreLike, open_store
from ..arguments import Names, Ops, to_list


@dataclass(frozen=True)
class RemovalResult:
    """The outcome of a removal.

    Attributes:
        before: The previous commit of each affected branch or tag, from which the data can be recovered.
        commit: The new commit, or None if the whole dataset was removed.
        shapes, operators: The number of removed shapes, and of removed operator results.
    """

    before: dict[str, str]
    commit: str | None = None
    shapes: int = 0
    operators: int = 0


def rm(
    dataset: str,
    shapes: Names = (),
    *,
    ops: Ops = (),
    everything: bool = False,
    force: bool = False,
    store: StoreLike = None,
) -> RemovalResult:
    """Remove shapes or operators from a branch, or remove a whole dataset. Only `gc` frees the space.

    Args:
        dataset: "NAME[@BRANCH]".
        shapes: Shape names, or patterns with * and ?.
        ops: Operators to remove instead of the shapes, from `shapes` or else from all shapes.
        everything: Whether to remove the whole dataset, with all its branches.
        force: Whether to remove a dataset that has tags, or the reference shape of remaining labels.
        store: The store that contains the dataset.

    Raises:
        UsageError: If the arguments conflict, or `dataset` names a tag or a commit.
        NotFoundError: If a pattern or an operator matches nothing.
        ConflictError: If the removal needs `force`.
    """
    store, patterns, specs = open_store(store), to_list(shapes), to_list(ops)
    if everything == bool(patterns or specs):
        raise UsageError("expected either shapes or `ops` to remove, or `everything=True` for the dataset")
    if everything:
        return _remove_dataset(store, dataset, force)
    head = store.dataset(dataset)
    if head.branch is None:
        raise UsageError(f"{dataset} is a tag or a commit, which is immutable; expected a branch")
    names = _match_names(head, patterns) if patterns else set(head)
    changes: dict[str, Change]
    if specs:
        counts = _count_operators(head, names, specs)
        spec_strings = set(counts)
        changes = dict.fromkeys(names, lambda entry: entry and entry.remove_operators(spec_strings))
        subject, removed = ", ".join(sorted(counts)), {"operators": sum(counts.values())}
    else:
        if not force:
            _require_unreferenced(head, names)
        changes = dict.fromkeys(names, make_constant_change(None))
        subject, removed = min(names) if len(names) == 1 else f"{len(names)} shapes", {"shapes": len(names)}
    commit = store.commit(head.name, changes, message=f"Remove {subject}", branch=head.branch)
    return RemovalResult({head.branch: head.commit}, commit, **removed)


def _remove_dataset(store: Store, dataset: str, force: bool) -> RemovalResult:
    name, ref = split_ref(dataset)
    if ref is not None:
        raise UsageError(
            f"`everything=True` removes every ref of {name}. "
            f"To remove only {ref}, use `engine branch --delete` or `engine tag --delete`"
        )
    tags = store.list_refs(store.require_dataset(name), "tag")
    if tags and not force:
        raise ConflictError(f"{name} has tags ({', '.join(tags)}); use `force=True` to remove them too")
    kinds: tuple[RefKind, ...] = ("tag", "branch")
    refs = {ref: remove_ref(store, name, kind, ref) for kind in kinds for ref in store.list_refs(name, kind)}
    return RemovalResult(refs)


def _match_names(dataset: Dataset, patterns: list[str]) -> set[str]:
    names = set()
    for pattern in patterns:
        matches = [pattern] if pattern in dataset else [key for key in dataset if fnmatchcase(key, pattern)]
        if not matches:
            hint = suggest(pattern, dataset)
            raise NotFoundError(f"the dataset {dataset.name} has no shape {pattern!r}. {hint}")
        names.update(matches)
    return names


def _count_operators(dataset: Dataset, names: set[str], specs: list[Any]) -> dict[str, int]:
    """Return how many of the named shapes have each of `specs`, by stored spec string."""
    entries = (entry for name, entry in dataset.iter_entries() if name in names)
    stored = Counter(key for entry in entries for key in entry.operators)
    counts = {}
    for spec in specs:
        # An exact spec string is not parsed, so an operator can be removed without importing its module.
        key = spec if isinstance(spec, str) and spec in stored else str(parse_spec(spec))
        if key not in stored:
            raise NotFoundError(f"no selected shape has the operator {key}. {suggest(key, stored)}")
        if key == CleanedSurface.kind:
            raise UsageError(f"`ops` cannot include {key}, because every other operator is read through it")
        counts[key] = stored[key]
    return counts


def _require_unreferenced(dataset: Dataset, names: set[str]) -> None:
    for name, entry in dataset.iter_entries():
        if name not in names and entry.reference in names:
            raise ConflictError(
                f"{entry.reference} is the reference shape of {name}, and evaluation needs it; "
                "use `force=True` to remove it"
            )
