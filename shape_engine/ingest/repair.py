"""Repairing a corrupt store, with the least intrusive method that works.

An object that is restored or recomputed with the same content repairs every commit and tag that refers to
it, and needs no commit. One that is recomputed with different content can replace it only on branches.
"""

import secrets
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress

from ..store.dataset import Dataset
from ..store.entry import Entry
from ..store.errors import CorruptionError, StoreError
from ..store.layout import get_hashed_path
from ..store.maintenance.restore import restore_corruption
from ..store.maintenance.verification import Corruption, VerificationReport
from ..store.manifest import make_constant_change
from ..store.ref_updates import remove_ref
from ..store.refs import MAIN
from ..store.store import Store
from .planner import parse_known_specs

type _Compute = Callable[..., object]
type _Hashes = set[str | None]


def repair_store(
    store: Store,
    report: VerificationReport,
    backup: Store | None,
    verify: Callable[[], VerificationReport],
    compute: _Compute,
) -> VerificationReport:
    """Restore corrupt objects, then recompute corrupt operators, replacing them on branches if needed.

    Args:
        store: The store to repair.
        report: The result of verifying it.
        backup: Another store to restore objects from.
        verify: Verifies the store again.
        compute: Called as `compute(dataset, ops=spec_strings)` to add operators to a branch. Its failures
            are ignored, because the next verification reports them.

    Returns:
        The last verification, with `repaired` listing the corruption that is gone.

    Raises:
        StoreError: If the store is read-only.
    """
    if not store.is_writable():
        raise StoreError(f"{store.url} is read-only, so it cannot be repaired")
    detected = list(report.damage)
    sources = [store, *filter(None, [backup])]
    # A restored manifest or commit can reveal more corruption.
    while sum(any(restore_corruption(store, item, source) for source in sources) for item in report.damage):
        report = verify()
        detected += report.damage
    for repair_operators in _rewrite_objects, _replace_on_branches:
        if report.damage:
            repair_operators(store, report.damage, compute)
            report = verify()
    remaining = {item.hash for item in report.damage}
    unique = {(item.dataset, item.shape, item.what, item.hash): item for item in detected}
    report.repaired = [item for item in unique.values() if item.hash not in remaining]
    return report


def _rewrite_objects(store: Store, corruptions: list[Corruption], compute: _Compute) -> None:
    """Compute the operators in a scratch dataset. Rewriting an object repairs every entry that uses it."""
    corrupt, corrupt_specs = {item.hash for item in corruptions}, {item.what for item in corruptions}
    groups: dict[frozenset[str], dict[str, Entry]] = defaultdict(dict)
    for item in corruptions:
        if item.commit and item.shape is not None:
            entry = Dataset(store, item.dataset, item.commit)[item.shape].entry
            if lost := _find_recomputable(entry, corrupt):
                store.backend.delete(get_hashed_path("done", entry.operators[spec].key) for spec in lost)
                intact = {key: op for key, op in entry.operators.items() if op.object.hash not in corrupt}
                # Shapes are grouped by operator set, so that none gets an operator that it never had.
                group = groups[frozenset(filter(_is_known, corrupt_specs & entry.operators.keys()))]
                name = f"{item.dataset}@{item.commit:.12}/{item.shape}"
                group[name] = Entry(entry.shape, entry.placement, operators=intact)
    for spec_strings, entries in groups.items():
        scratch_dataset = f"repair-{secrets.token_hex(4)}"
        changes = {name: make_constant_change(entry) for name, entry in entries.items()}
        store.commit(scratch_dataset, changes, message="Repair")
        try:
            compute(scratch_dataset, ops=sorted(spec_strings))
        finally:
            remove_ref(store, scratch_dataset, "branch", MAIN)


def _replace_on_branches(store: Store, corruptions: list[Corruption], compute: _Compute) -> None:
    corrupt = {item.hash for item in corruptions}
    for dataset in {item.dataset for item in corruptions}:
        names = {item.shape for item in corruptions if item.dataset == dataset and item.shape is not None}
        with suppress(CorruptionError):
            for branch in store.list_refs(dataset, "branch"):
                _replace_operators(store.dataset(f"{dataset}@{branch}"), names, corrupt, compute)


def _replace_operators(head: Dataset, names: Iterable[str], corrupt: _Hashes, compute: _Compute) -> None:
    """Remove the corrupt operators and their dependants from a branch, then compute them again."""

    def find_stale(entry: Entry | None) -> set[str]:
        if entry is None:
            return set()
        lost = _find_recomputable(entry, corrupt)
        return lost | {spec for spec in entry.operators if lost.intersection(entry.list_dependencies(spec))}

    affected = {name: stale for name in names if (stale := find_stale(head.find_entry(name)))}
    if affected and head.branch:
        changes = dict.fromkeys(affected, lambda entry: entry and entry.remove_operators(find_stale(entry)))
        head.store.commit(head.name, changes, message="Remove corrupt operators", branch=head.branch)
        compute(f"{head.name}@{head.branch}", ops=sorted(filter(_is_known, set().union(*affected.values()))))


def _find_recomputable(entry: Entry, corrupt: _Hashes) -> set[str]:
    """Return the spec strings of the corrupt operators that this process can recompute."""
    if entry.shape.hash in corrupt:
        return set()
    return {key for key, op in entry.operators.items() if op.object.hash in corrupt and _is_known(key)}


def _is_known(spec_string: str) -> bool:
    return bool(parse_known_specs([spec_string]))
