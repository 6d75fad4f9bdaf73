"""The task-independent interface of evaluation results, which the CLI and the report display."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from ..store.dataset import Dataset


class Column(NamedTuple):
    """A labelled value of a summary or of an item row.

    Attributes:
        label: The heading.
        key: The key of the value, with dots between the keys of nested dicts.
        format_spec: The format of a number; empty for text.
        detail_key: For text in an item row, the key of a secondary line.
    """

    label: str
    key: str
    format_spec: str = ""
    detail_key: str | None = None


class MetricTable(NamedTuple):
    """A table of the report, with a row for each run whose summary has the first column.

    Attributes:
        title: The heading.
        caption: A template in which `{protocol}` is replaced.
        columns: The metrics. One that no run has is omitted.
        skip_reason: Why a run has no row, displayed as "RUN label: value."
    """

    title: str
    caption: str
    columns: Sequence[Column]
    skip_reason: Column | None = None


class CurvePlot(NamedTuple):
    """A plot of the report, with a line for each run that has the curve.

    Attributes:
        name: The stem of the SVG file.
        group: The heading above the plot, and a note beside that heading.
        title: The title of the plot.
        key: The dotted key of a dict with `x` and `y` in the summary.
        axes: Keywords of matplotlib's `Axes.set`. With `ylim`, y is displayed as a percentage.
        x_scale: The factor by which x is multiplied for display.
    """

    name: str
    group: tuple[str, str]
    title: str
    key: str
    axes: Mapping[str, Any]
    x_scale: float = 1.0


@dataclass(frozen=True)
class EvaluationResult(ABC):
    """The result of evaluating one split. The CLI and the report print any direct subclass.

    Attributes:
        dataset: The dataset, at the evaluated commit.
        split: The evaluated split.
        protocol: A description of how the metrics were measured.
        primary_metric: The metric that `engine train` prints for the validation split.
        metric_tables: The tables of the report's "Results" section.
        plots: The plots of the report's "Curves" section.
        item_name: What an item row represents, in the plural; the stem of the CSV file.
        item_columns: The columns of the report's "Worst" section.
    """

    dataset: Dataset
    split: str
    protocol: str

    primary_metric: ClassVar[Column]
    metric_tables: ClassVar[Sequence[MetricTable]]
    plots: ClassVar[Sequence[CurvePlot]] = ()
    item_name: ClassVar[str]
    item_columns: ClassVar[Sequence[Column]]

    @property
    @abstractmethod
    def score(self) -> float:
        """The value that validation minimises."""

    @abstractmethod
    def summary(self) -> dict[str, Any]:
        """Return what `engine eval --json` prints: the metrics, the provenance and any curves."""

    @abstractmethod
    def format_lines(self) -> Iterator[tuple[str, str]]:
        """Yield the label and the text of each line that `engine eval` prints."""

    @abstractmethod
    def get_item_rows(self) -> list[dict[str, Any]]:
        """Return a row for each evaluated item, worst first. The keys are the CSV columns."""

    @property
    def provenance(self) -> dict[str, str]:
        """The `dataset`, `commit` and `split` keys that every summary has."""
        return {"dataset": self.dataset.name, "commit": self.dataset.commit, "split": self.split}

    @property
    def split_label(self) -> str:
        """The provenance as text, such as "test of faust@0123456789ab"."""
        return f"{self.split} of {self.dataset.name}@{self.dataset.commit[:12]}"


def get_nested_value(values: Mapping[str, Any], key: str) -> Any:
    """Return the value at a dotted `key`, such as "reference.exact", or None if it is absent."""
    head, _, tail = key.partition(".")
    return get_nested_value(values.get(head, {}), tail) if tail else values.get(head)
