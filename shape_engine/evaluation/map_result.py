"""The result of evaluating vertex maps, and how it is displayed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..match.metrics.curves import Curve
from .map_scores import MapScores, PairScore
from .result import Column, CurvePlot, EvaluationResult, MetricTable

_REFERENCE_TITLE = "Labels on the reference shape"
_ERROR_COLUMNS = (
    Column("Mean error", "mean_geodesic_error", ".2f"),
    Column("Symmetric", "symmetric_geodesic_error", ".2f"),
    Column("Exact", "exact", ".1%"),
)
_PAIR_TABLE = MetricTable(
    "Maps between pairs",
    "The mean over pairs of the mean {protocol}",
    (*_ERROR_COLUMNS, Column("Pairs", "pairs", "d")),
)
_REFERENCE_COLUMNS = *_ERROR_COLUMNS, Column("Within 0.04", "within", ".1%"), Column("Shapes", "shapes", "d")
_REFERENCE_TABLE = MetricTable(
    _REFERENCE_TITLE,
    "The mean over shapes of the mean {protocol}. Within is in file units",
    [column._replace(key=f"reference.{column.key}") for column in _REFERENCE_COLUMNS],
    skip_reason=Column("is not scored on its reference shape", "reference.refused"),
)
_SETTING_NOTES = {
    "asymmetric": "A match on the wrong side of a symmetric shape counts as wrong.",
    "symmetric": "The mirror image of the true match counts as right too.",
}
_AXES: dict[str, dict[str, Any]] = {
    "Princeton": {"xlim": (0, 25), "xlabel": "Geodesic error (\u00d7100)", "ylabel": "Matches"},
    "CMC": {"xlim": (1, 100), "xlabel": "Nearest descriptors", "ylabel": "Hit rate"},
    "ROC": {
        "xscale": "log",
        "xlim": (1e-3, 1),
        "xlabel": "False positive rate",
        "ylabel": "True positive rate",
    },
}


def _build_plots() -> tuple[CurvePlot, ...]:
    pair_plots, reference_plots = [], []
    for setting, note in _SETTING_NOTES.items():
        group = f"{setting.capitalize()} setting", note
        for curve, axes in _AXES.items():
            name, key = f"{curve.lower()}-{setting}", f"curves.{curve.lower()}.{setting}"
            plot = CurvePlot(name, group, f"{curve}, {setting}", key, {"ylim": (0, 1)} | axes)
            if curve == "Princeton":
                plot = plot._replace(x_scale=100)
                name, key = f"reference-{setting}", f"reference.princeton.{setting}"
                reference_plots.append(plot._replace(name=name, group=(_REFERENCE_TITLE, ""), key=key))
            pair_plots.append(plot)
    return *pair_plots, *reference_plots


@dataclass(frozen=True)
class MapResult(EvaluationResult):
    """The scores of the vertex maps between the pairs of a split.

    Attributes:
        maps: The scores of the pairs.
        refine: The refinement method; None for maps that were read from files.
        reference: For a correspondence model, its metrics on the reference shape, or {"refused": reason}.
        curves: By curve name, then by "asymmetric" or "symmetric". Empty unless requested.
        has_partial_sources: Whether any source is a partial shape.
    """

    maps: MapScores
    refine: str | None = None
    reference: Mapping[str, Any] | None = None
    curves: Mapping[str, Mapping[str, Curve]] = field(default_factory=dict)
    has_partial_sources: bool = False

    primary_metric = Column("Mean geodesic error (x100)", "mean_geodesic_error", ".3f")
    metric_tables = _PAIR_TABLE, _REFERENCE_TABLE
    plots = _build_plots()
    item_name = "pairs"
    item_columns = Column("From", "source"), Column("To", "target"), Column("Error", "error", ".2f")

    @property
    def scores(self) -> Sequence[PairScore]:
        """The score of each pair, ordered by target."""
        return self.maps.scores

    @property
    def mean_geodesic_error(self) -> float:
        """The mean over pairs of the mean normalized error, x100."""
        return self.maps.compute_mean("error")

    @property
    def exact(self) -> float:
        """The mean over pairs of the fraction of vertices with no error."""
        return self.maps.compute_mean("exact")

    @property
    def score(self) -> float:
        """The mean geodesic error.

        For partial sources it is measured on the reference shape where possible, because the error of a
        pair also depends on a complete target, which a model of partial shapes was not trained on.
        """
        metrics = (self.reference or {}) if self.has_partial_sources else {}
        return float(metrics.get("mean_geodesic_error", self.mean_geodesic_error))

    def summary(self) -> dict[str, Any]:
        """Return the metrics and provenance, with `refine`, `reference` and `curves` where they exist."""
        summary = self.maps.compute_metrics() | {"pairs": len(self.scores), **self.provenance}
        curves = {name: serialize_curves(by_setting) for name, by_setting in self.curves.items()}
        summary["protocol"] = self.protocol
        optional = {"refine": self.refine, "reference": self.reference, "curves": curves}
        return summary | {key: value for key, value in optional.items() if value}

    def format_lines(self) -> Iterator[tuple[str, str]]:
        """Yield the metrics of the pairs, then any on the reference shape."""
        yield from _format_errors(self.maps.compute_metrics())
        yield "Pairs", f"{len(self.scores)} ({self.split_label})"
        if self.refine:
            yield "Refinement", self.refine
        yield "Protocol", self.protocol
        if "refused" in (reference := self.reference or {}):
            yield "Against the reference", f"not scored: {reference['refused']}"
        elif reference:
            yield "Against the reference", f"{reference['shapes']} shapes onto {reference['shape']}"
            yield from _format_errors(reference, indent="  ")
            yield f"  Within {reference['within_distance']:g}", f"{reference['within']:.1%}"

    def get_item_rows(self) -> list[dict[str, Any]]:
        """Return a row for each pair, in the order of `rank_pairs`."""
        keys = "source", "target", "error", "exact", "symmetric_error"
        return [{key: getattr(score, key) for key in keys} for score in self.rank_pairs()]

    def rank_pairs(self) -> list[PairScore]:
        """Return the scores by decreasing error."""
        return sorted(self.scores, key=lambda score: -score.error)


def serialize_curves(curves: Mapping[str, Curve]) -> dict[str, dict[str, list[float]]]:
    """Return each of `curves` as a dict of the lists `x` and `y`, under the same key."""
    return {key: curve.to_lists() for key, curve in curves.items()}


def _format_errors(metrics: Mapping[str, Any], indent: str = "") -> Iterator[tuple[str, str]]:
    yield f"{indent}Mean geodesic error", f"{metrics['mean_geodesic_error']:.3f}"
    if "symmetric_geodesic_error" in metrics:
        yield f"{indent}Symmetric setting", f"{metrics['symmetric_geodesic_error']:.3f}"
    yield f"{indent}Exact matches", f"{metrics['exact']:.1%}"
