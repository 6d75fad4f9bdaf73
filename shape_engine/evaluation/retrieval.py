"""Leave-one-out evaluation of shape retrieval (Boscaini 2017, section 7.3)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import EngineError
from ..match.metrics.retrieval import Rankings, rank_leave_one_out
from ..ops.core.arrays import Array
from ..progress import Progress
from ..store.dataset import Dataset, Record
from ..store.splits import get_split_names
from .options import EvaluationOptions
from .predictor import Predictor
from .result import Column, CurvePlot, EvaluationResult, MetricTable

_PROTOCOL = "each shape ranks all the others by Euclidean distance; those of its class are relevant"
_COLUMNS = (
    Column("Mean average precision", "mean_average_precision", ".3f"),
    Column("Nearest is right", "nearest_neighbour", ".1%"),
    Column("Queries", "queries", "d"),
    Column("Classes", "classes", "d"),
)
_AXES = {"ylim": (0, 1), "xlim": (0, 1), "xlabel": "Recall", "ylabel": "Precision"}
_GROUP = "Retrieval", ""


@dataclass(frozen=True)
class RetrievalResult(EvaluationResult):
    """The rankings of the shapes of a split.

    Attributes:
        records: The shapes that have a class.
        rankings: Its indices refer to `records`.
        has_curves: Whether the summary includes the precision-recall curve.
    """

    records: Sequence[Record]
    rankings: Rankings
    has_curves: bool = False

    primary_metric = _COLUMNS[0]
    metric_tables = (MetricTable("Retrieval", "Leave one out: {protocol}", _COLUMNS),)
    plots = (CurvePlot("precision-recall", _GROUP, "Precision and recall", "curves.precision_recall", _AXES),)
    item_name = "queries"
    item_columns = (
        Column("Query", "query", detail_key="query_class"),
        Column("Nearest", "nearest", detail_key="nearest_class"),
        Column("Precision", "average_precision", ".3f"),
    )

    @property
    def mean_average_precision(self) -> float:
        """The mean over queries of the average precision, from 0 to 1."""
        return float(self.rankings.average_precisions.mean())

    @property
    def score(self) -> float:
        """One minus the mean average precision."""
        return 1 - self.mean_average_precision

    def summary(self) -> dict[str, Any]:
        """Return the metrics and provenance, with `curves` if they were requested."""
        classes, rankings = np.array([record.entry.category for record in self.records]), self.rankings
        return {
            "mean_average_precision": self.mean_average_precision,
            "nearest_neighbour": float((classes[rankings.nearest] == classes[rankings.queries]).mean()),
            "queries": len(rankings.queries),
            "classes": len(set(classes)),
            **self.provenance,
            "protocol": self.protocol,
        } | ({"curves": {"precision_recall": rankings.curve.to_lists()}} if self.has_curves else {})

    def format_lines(self) -> Iterator[tuple[str, str]]:
        """Yield the metrics, the number of queries and the protocol."""
        summary = self.summary()
        yield "Mean average precision", f"{self.mean_average_precision:.3f}"
        yield "Nearest shape is right", f"{summary['nearest_neighbour']:.1%}"
        yield "Queries", f"{summary['queries']} in {summary['classes']} classes ({self.split_label})"
        yield "Protocol", self.protocol

    def get_item_rows(self) -> list[dict[str, Any]]:
        """Return a row for each query, by increasing average precision."""
        rankings, rows = self.rankings, []
        for index in np.argsort(rankings.average_precisions, kind="stable"):
            query, nearest = self.records[rankings.queries[index]], self.records[rankings.nearest[index]]
            row: dict[str, Any] = {"query": query.name, "query_class": query.entry.category}
            row |= {"nearest": nearest.name, "nearest_class": nearest.entry.category}
            rows.append(row | {"average_precision": float(rankings.average_precisions[index])})
        return rows


def evaluate_retrieval(predictor: Predictor, dataset: Dataset, options: EvaluationOptions) -> RetrievalResult:
    """Rank the other shapes of the split by embedding distance, for each shape that has a class.

    Args:
        predictor: A model that predicts an embedding of each shape.
        dataset: The dataset that contains `options.split`.
        options: Only `split`, `curves` and `progress` apply.

    Raises:
        EngineError: If the split is empty, or `can_evaluate_retrieval` is false for it.
    """
    names = get_split_names(dataset, options.split)
    records = [record for name in names if (record := dataset[name]).entry.category]
    classes = [str(record.entry.category) for record in records]
    if not _has_query(classes):
        raise EngineError(
            f"the split {options.split!r} of {dataset.name} has {len(classes)} shapes in {len(set(classes))} "
            "classes; retrieval expects at least two classes, one of them with two shapes. "
            "Add classes with `engine ingest --metadata TABLE.csv`, in a column named class"
        )
    rankings = rank_leave_one_out(compute_embeddings(predictor, records, options.progress), classes)
    return RetrievalResult(dataset, options.split, _PROTOCOL, records, rankings, options.curves)


def can_evaluate_retrieval(dataset: Dataset, split: str) -> bool:
    """Return whether `split` of `dataset` has at least two classes, one of them with two shapes."""
    return _has_query(list(filter(None, (dataset[name].entry.category for name in dataset.names(split)))))


def compute_embeddings(predictor: Predictor, records: Sequence[Record], progress: Progress) -> Array:
    """Return (len(records), d): the embedding of each shape.

    Args:
        predictor: A model that predicts an embedding of each shape.
        records: The shapes, in the order of the rows.
        progress: Called before the first shape and after each.
    """
    embeddings = []
    progress("describing", 0, len(records))
    for done, record in enumerate(records, 1):
        embeddings.append(predictor.described(record).summary)
        progress("describing", done, len(records))
    return np.array(embeddings)


def _has_query(classes: Sequence[str]) -> bool:
    """A query needs both a relevant and an irrelevant result."""
    return 1 < len(set(classes)) < len(classes)
