"""The dry run of `compute`: how many results are missing, and their estimated size."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ..ops.core.spec import Spec, resolve_dependencies
from ..store.dataset import Dataset
from .jobs import get_cleaned_sizes
from .planner import collect_required_specs, find_specs_to_compute, iter_named_entries, list_training_names


@dataclass(frozen=True)
class PlannedOperator:
    """The work that remains for one operator.

    Attributes:
        spec: the spec string.
        missing: the number of shapes on which the operator is absent or stale.
        bytes: the estimated stored size of the missing results, or None if the spec gives no estimate.
    """

    spec: str
    missing: int
    bytes: int | None


@dataclass(frozen=True)
class Plan:
    """What `compute` would do on a dataset at one commit. `shapes` is the dataset's shape count."""

    dataset: str
    commit: str
    shapes: int
    operators: tuple[PlannedOperator, ...]

    @property
    def bytes(self) -> int:
        """The sum of the available size estimates."""
        return sum(operator.bytes or 0 for operator in self.operators)


def plan_compute(dataset: Dataset, specs: Iterable[Spec[Any]]) -> Plan:
    """Count the results that `dataset` lacks for `specs` and their dependencies, without computing any."""
    required = [fitted for spec in collect_required_specs(specs) for fitted in _try_fit_spec(spec, dataset)]
    missing = Counter(dict.fromkeys(resolve_dependencies(required), 0))
    byte_counts: dict[Spec[Any], int | None] = dict.fromkeys(missing, 0)
    for _, entry in dataset.iter_entries():
        for spec in find_specs_to_compute(entry, required):
            size, total = spec.estimated_bytes(*get_cleaned_sizes(entry)), byte_counts.get(spec, 0)
            missing[spec] += 1
            byte_counts[spec] = None if size is None or total is None else total + size
    operators = [PlannedOperator(str(spec), count, byte_counts[spec]) for spec, count in missing.items()]
    return Plan(dataset.name, dataset.commit, len(dataset), tuple(operators))


def _try_fit_spec(spec: Spec[Any], dataset: Dataset) -> list[Spec[Any]]:
    """The fitted spec if its input is stored for every training shape; otherwise that input and `spec`."""
    if (input_spec := spec.fitted_on()) is None:
        return [spec]
    names = list_training_names(dataset)
    if any(entry.find_missing([input_spec]) for _, entry in iter_named_entries(dataset, set(names))):
        return [input_spec, spec]
    return [spec.fit(dataset[name].cleaned(input_spec) for name in names)]
