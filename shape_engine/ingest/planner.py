"""Which operators a shape requires, and the memory that computing them takes."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

from ..errors import UsageError
from ..ops.core.registry import parse_spec
from ..ops.core.spec import CleanedSurface, Spec, resolve_dependencies
from ..store.dataset import Dataset
from ..store.entry import Entry
from ..store.manifest import MAX_LEAF_SIZE
from ..store.splits import resolve_dataset

_WORKING_BYTES_PER_VERTEX = 2000
# The size of an eigensolver's Krylov basis and float64 work arrays, relative to its float32 result.
_WORKING_COPIES = 6

_parse_stored_spec = cache(partial(parse_spec, trusted=False))


def find_specs_to_compute(entry: Entry, specs: Sequence[Spec[Any]]) -> list[Spec[Any]]:
    """Return the `specs` that `entry` lacks, and the stored operators that computing them makes stale."""
    missing = entry.find_missing(specs)
    stale = {spec for spec in missing if str(spec) in entry.operators}
    if not stale:
        return missing
    dependents = [
        spec for spec in parse_known_specs(entry.operators) if stale & {*resolve_dependencies([spec])}
    ]
    return entry.find_missing([*specs, *dependents])


def parse_known_specs(spec_strings: Iterable[str]) -> list[Spec[Any]]:
    """Parse stored spec strings, skipping those whose class is not loaded in this process."""
    specs = []
    for spec_string in spec_strings:
        with suppress(UsageError):
            specs.append(_parse_stored_spec(spec_string))
    return specs


def estimate_peak_memory(specs: Sequence[Spec[Any]], vertex_count: int) -> int:
    """Return a conservative estimate, in bytes, for one shape. `specs` must include the dependencies."""
    sizes = [spec.estimated_bytes(vertex_count, 2 * vertex_count) or 0 for spec in specs]
    return _WORKING_BYTES_PER_VERTEX * vertex_count + sum(sizes) + _WORKING_COPIES * max(sizes, default=0)


def iter_named_entries(dataset: Dataset | None, names: Collection[str]) -> Iterator[tuple[str, Entry]]:
    """Yield (name, entry) for those of `names` that exist, in arbitrary order."""
    if dataset is None:
        return iter(())
    # One scan of the manifest is cheaper than lookups that would read most of its leaves.
    if len(names) * MAX_LEAF_SIZE > len(dataset):
        return ((name, entry) for name, entry in dataset.iter_entries() if name in names)
    return ((name, entry) for name in names if (entry := dataset.find_entry(name)))


def collect_required_specs(specs: Iterable[Spec[Any]]) -> list[Spec[Any]]:
    """Return the cleaned surface followed by `specs`, without duplicates.

    Raises:
        UsageError: if a spec that is not fitted itself has a dependency with an unfitted parameter.
    """
    required = list(dict.fromkeys([CleanedSurface(), *specs]))
    for spec in required:
        unfitted = [dependency for dependency in resolve_dependencies([spec]) if dependency.fitted_on()]
        if unfitted and spec.fitted_on() is None:
            raise UsageError(f"{spec} depends on {unfitted[0]}, which has an unfitted parameter; set it")
    return required


def list_training_names(dataset: Dataset) -> list[str]:
    """Return the shapes to fit parameters on: the training split, or all if the dataset has no splits.

    Raises:
        UsageError: if the dataset has splits and its training split is empty.
    """
    dataset = resolve_dataset(dataset)
    if dataset and not any(dataset.get_splits().values()):
        return dataset.names()
    if names := dataset.names("train"):
        return names
    raise UsageError(f"the dataset {dataset.name} has splits, but no training shapes to fit a parameter on")
