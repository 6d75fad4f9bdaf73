"""Three-way merges of commits: shape by shape, and within a shape field by field."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from ..errors import NotFoundError, suggest
from .dataset import Dataset
from .entry import Entry, StoredOperator
from .errors import ConflictError
from .leases import Lease
from .manifest import ManifestEdit, make_constant_change
from .refs import Ref

type Side = Literal["ours", "theirs"]

# The fields of Entry that merge as a unit, by their name in conflict messages.
_FIELD_GROUPS = {
    "geometry": ("shape",),
    "scale": ("placement",),
    "labels": ("truth", "space", "reference"),
    "split": ("split",),
    "class": ("category",),
}
_MAX_LISTED_CONFLICTS = 20


@dataclass(frozen=True)
class MergeResult:
    """The result of a merge.

    Attributes:
        commit: The hash of the target branch's head after the merge.
        outcome: Whether the branch was unchanged, moved forward or received a merge commit.
        left_out: The number of operators dropped because the other side changed their inputs.
    """

    commit: str
    outcome: Literal["up to date", "fast-forward", "merged"]
    left_out: int = 0


class EntryConflictError(Exception):
    """The two sides of a merge changed one shape incompatibly."""


def merge(source: Dataset, into: str, *, message: str, prefer: Side | None = None) -> MergeResult:
    """Merge a commit into a branch of the same dataset.

    Args:
        source: The dataset at the commit to merge ("theirs").
        into: The name of the target branch ("ours").
        message: The message of the merge commit.
        prefer: The side from which to take each conflicting shape in its entirety.

    Raises:
        ConflictError: If shapes conflict and `prefer` is None.
        NotFoundError: If the branch does not exist, or a merge base has expired.
    """
    store = source.store
    ref = Ref(store.backend, source.name, "branch", into)
    with store.create_lease() as lease:
        store.claim_commit(source.name, source.commit, lease)
        for state in ref.retry_with_backoff():
            if state.commit is None:
                break
            target = Dataset(store, source.name, state.commit, into)
            result = _merge_commits(target, source, message, prefer, lease)
            if result.commit == state.commit or ref.try_update(state, result.commit):
                return result
    hint = suggest(into, store.list_refs(source.name, "branch"))
    raise NotFoundError(f"the dataset {source.name} has no branch {into!r}. {hint}")


def _merge_commits(
    target: Dataset, source: Dataset, message: str, prefer: Side | None, lease: Lease
) -> MergeResult:
    store = target.store
    base_commits = store.history.find_merge_bases(target.commit, source.commit)
    if source.commit in base_commits:
        return MergeResult(target.commit, "up to date")
    if target.commit in base_commits:
        return MergeResult(source.commit, "fast-forward")
    # Without the base's entries, an addition on one side is indistinguishable from a removal on the other.
    for commit in base_commits:
        store.claim_commit(target.name, commit, lease)
    bases = [Dataset(store, target.name, commit) for commit in base_commits]
    changes, conflicts, total_dropped = {}, [], 0
    for name, ours, theirs in store.manifests.iter_differences(target.manifest, source.manifest):
        base_entries = [base.find_entry(name) for base in bases] or [None]
        try:
            results = [merge_entries(base_entry, ours, theirs) for base_entry in base_entries]
            if any(result != results[0] for result in results):
                raise EntryConflictError("earlier merges resolved it differently")
            entry, dropped_count = results[0]
            total_dropped += dropped_count
        except EntryConflictError as error:
            entry = ours if prefer == "ours" else theirs
            conflicts.append(f"\n  {name}: {error}")
        if entry != ours:
            changes[name] = make_constant_change(entry)
    if conflicts and prefer is None:
        listing = "".join(sorted(conflicts)[:_MAX_LISTED_CONFLICTS])
        if len(conflicts) > _MAX_LISTED_CONFLICTS:
            listing += f"\n  and {len(conflicts) - _MAX_LISTED_CONFLICTS} more"
        raise ConflictError(
            f"nothing was merged, because these shapes conflict:{listing}\n"
            f'`prefer="ours"` keeps them as they are in {target.branch}; `prefer="theirs"` takes the others.'
        )
    edit = ManifestEdit(store.manifests, target.manifest, changes)
    commit = store.write_commit(target.name, edit, [target.commit, source.commit], message, lease)
    return MergeResult(commit, "merged", total_dropped)


def merge_entries(base: Entry | None, ours: Entry | None, theirs: Entry | None) -> tuple[Entry | None, int]:
    """Merge two versions of a shape's entry against their common ancestor. None means that it is absent.

    Returns:
        The merged entry, and the number of operators dropped because the merge changed their inputs.

    Raises:
        EntryConflictError: If the changes are incompatible.
    """
    if base in (ours, theirs):
        return theirs if base == ours else ours, 0
    if ours is None or theirs is None:
        remaining = ours or theirs
        # Adding operators does not conflict with removing the shape.
        if base and remaining and replace(remaining, operators={}) != replace(base, operators={}):
            raise EntryConflictError("one side removed it and the other changed it")
        return None, 0
    fields: dict[str, Any] = {}
    for group, names in _FIELD_GROUPS.items():
        values = (entry and tuple(getattr(entry, name) for name in names) for entry in (base, ours, theirs))
        fields |= zip(names, _merge_values(group, *values), strict=True)
    for name in "metadata", "extras":
        mappings = [getattr(entry, name, {}) for entry in (base, ours, theirs)]
        keys = {*mappings[1], *mappings[2]}
        merged = {key: _merge_values(key, *(mapping.get(key) for mapping in mappings)) for key in keys}
        fields[name] = {key: value for key, value in merged.items() if value is not None}
    # Labels and extras are indexed by vertex, so they are valid only for the geometry they were made for.
    for side in ours, theirs:
        if base and side.shape != fields["shape"] and (side.truth, side.extras) != (base.truth, base.extras):
            raise EntryConflictError("one side changed its geometry and the other its labels")
    is_theirs_newer = ours.shape != fields["shape"] or (base and base.origin == ours.origin)
    operators = _merge_operators(base.operators if base else {}, ours.operators, theirs.operators)
    entry = Entry(**fields, origin=(theirs if is_theirs_newer else ours).origin, operators=operators)
    # A result computed on the merged surface takes precedence over one from the superseded surface.
    for side, other in (ours, theirs), (theirs, ours):
        if _has_same_surface(entry, side) and not _has_same_surface(entry, other):
            entry = replace(entry, operators={**operators, **side.operators})
    stale = [
        name for name in entry.operators if not any(_is_valid(name, entry, side) for side in (ours, theirs))
    ]
    return entry.remove_operators(stale), len(stale)


def _merge_values(description: str, base: Any, ours: Any, theirs: Any) -> Any:
    if base not in (ours, theirs) and ours != theirs:
        raise EntryConflictError(f"both sides changed its {description}")
    return theirs if base == ours else ours


def _merge_operators(*sides: Mapping[str, StoredOperator]) -> dict[str, StoredOperator]:
    """Merge base, ours and theirs. Results never conflict: the later algorithm version wins, then ours."""
    merged = {}
    for spec_string in {*sides[1], *sides[2]}:
        base, ours, theirs = (side.get(spec_string) for side in sides)
        changed = [stored for stored in (ours, theirs) if stored != base] or [base]
        if candidates := [stored for stored in changed if stored]:
            merged[spec_string] = max(candidates, key=lambda stored: stored.version)
    return merged


def _has_same_surface(first: Entry, second: Entry) -> bool:
    return (first.shape, first.placement) == (second.shape, second.placement)


def _is_valid(spec_string: str, merged: Entry, side: Entry) -> bool:
    """Return whether an operator came from `side`, and the merge changed none of its inputs."""
    if spec_string not in side.operators or not _has_same_surface(merged, side):
        return False
    spec_strings = merged.operators.keys() & {spec_string, *side.list_dependencies(spec_string)}
    return all(merged.operators[name].object == side.operators[name].object for name in spec_strings)
