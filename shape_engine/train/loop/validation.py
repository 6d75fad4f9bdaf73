"""Choices made on the validation split. Test shapes are never read."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from ...errors import EngineError
from ...evaluation.maps import get_candidate_refinements
from ...evaluation.options import EvaluationOptions
from ...store.dataset import Dataset
from ..runs.run import Run

_SPLIT = "val"
_PAIR_COUNT, _REFINEMENT_PAIR_COUNT = 30, 6
# A refinement costs time, so it must lower the error by at least this fraction.
_MIN_REFINEMENT_GAIN = 0.03


class Validator:
    """Scores a run on those of `datasets` that have validation shapes for its task."""

    def __init__(self, run: Run, datasets: Sequence[Dataset]) -> None:
        self._run = run
        self._datasets = [dataset for dataset in datasets if run.task.can_evaluate(dataset, _SPLIT)]

    @property
    def has_data(self) -> bool:
        return bool(self._datasets)

    def compute_score(self, refine: str = "none", max_pairs: int = _PAIR_COUNT) -> float:
        """Return the mean score over the datasets. Lower is better."""
        options = EvaluationOptions(_SPLIT, max_pairs, refine)
        return fmean(self._run.evaluate(dataset, options).score for dataset in self._datasets)

    def summarize(self) -> dict[str, Any]:
        """Return the metrics of the first dataset, without refinement."""
        return dict(
            self._run.evaluate(self._datasets[0], EvaluationOptions(_SPLIT, _PAIR_COUNT, "none")).summary()
        )

    def compare_refinements(self) -> dict[str, float]:
        """Return the error of each refinement that applies to these shapes."""
        errors = {}
        for method in get_candidate_refinements(self._run, self._datasets[0], _SPLIT):
            try:
                errors[method] = self.compute_score(method, _REFINEMENT_PAIR_COUNT)
            except EngineError:
                if method == "none":
                    raise
        return errors


def select_refinement(errors: Mapping[str, float]) -> str:
    """Return the method with the lowest error, or "none" if it gains too little over that."""
    best = min(errors, key=errors.__getitem__)
    return best if errors[best] < (1 - _MIN_REFINEMENT_GAIN) * errors["none"] else "none"
