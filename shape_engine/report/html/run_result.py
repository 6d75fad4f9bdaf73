"""The evaluated runs that a report compares."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ...evaluation.result import EvaluationResult
from ...train.runs.run import Run

# The palette of Okabe and Ito (2008), which is colour-blind safe, without its yellow.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#222222")
_LINE_STYLES = ("solid", "dashed", "dotted", "dashdot")


@dataclass(frozen=True)
class RunResult:
    """A run, its label in the report, and its evaluation result with curves."""

    label: str
    run: Run
    result: EvaluationResult

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The cached `result.summary()`."""
        return self.result.summary()


def get_line_style(run_index: int) -> dict[str, Any]:
    """Return matplotlib's `color` and `linestyle` for a run. The style changes when the colours repeat."""
    cycle, index = divmod(run_index, len(_COLOURS))
    return {"color": _COLOURS[index], "linestyle": _LINE_STYLES[cycle % len(_LINE_STYLES)]}
