"""The geodesic errors of vertex maps (Kim et al. 2011), from a model or from files."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from ..errors import ShapeError
from ..match.metrics.curves import RADII, Curve, compute_princeton_curve
from ..match.metrics.geodesic_error import DEFAULT_PROTOCOL, ErrorProtocol, GeodesicErrorMetric
from ..ops.cleaning.surface_builder import SUBSAMPLING_REPAIR
from ..ops.core.arrays import Array
from ..ops.core.spec import CleanedSurface
from ..store.dataset import Record
from ..store.record_operators import RecordOperators
from .true_matches import TrueMatches

# Maps onto one target share their shortest-path searches, in batches of about this many vertices.
_BATCH_VERTEX_COUNT = 1 << 21


class PredictedMap(NamedTuple):
    """A map from `source` to `target`, restricted to the p evaluated vertices.

    Attributes:
        predicted_vertices: (p,) the vertex of the target's file for each of `matches.source_vertices`.
        matches: The ground truth.
    """

    source: Record
    target: Record
    predicted_vertices: Array
    matches: TrueMatches


class PairScore(NamedTuple):
    """The metrics of the map from the shape named `source` to the shape named `target`.

    Attributes:
        error: The mean normalized geodesic error, x100.
        exact: The fraction of vertices with no error.
        within: The fraction of vertices whose error is at most the threshold.
        symmetric_error: `error` in the symmetric setting; None without symmetric ground truth.
        records: The target and the source, in that order.
    """

    source: str
    target: str
    error: float
    exact: float
    within: float
    symmetric_error: float | None
    records: tuple[Record, Record]


class MapScores(NamedTuple):
    """The scores of several maps.

    Attributes:
        scores: The score of each map.
        princeton: The mean curve under "asymmetric" and, if every map has one, under "symmetric".
    """

    scores: Sequence[PairScore]
    princeton: Mapping[str, Curve]

    def compute_mean(self, metric: str) -> float:
        """Return the mean over the maps of the `PairScore` field named `metric`."""
        return fmean(getattr(score, metric) for score in self.scores)

    def compute_metrics(self) -> dict[str, Any]:
        """Return the mean metrics under their summary keys."""
        metrics = {"mean_geodesic_error": self.compute_mean("error"), "exact": self.compute_mean("exact")}
        if "symmetric" in self.princeton:
            metrics["symmetric_geodesic_error"] = self.compute_mean("symmetric_error")
        return metrics


def score_maps(maps: Iterable[PredictedMap], protocol: ErrorProtocol, within: float = 0.0) -> MapScores:
    """Measure the geodesic errors of maps against their ground truth.

    Args:
        maps: Consumed lazily. Consecutive maps onto one target are faster, and empty maps are skipped.
        protocol: The geodesic distance and the normalization of the errors.
        within: The threshold of `PairScore.within`, in the units of the target's file.
    """
    scores, curve_sums = [], {setting: np.zeros(len(RADII)) for setting in ("asymmetric", "symmetric")}
    for batch in _batch_by_target(item for item in maps if len(item.predicted_vertices)):
        metric = make_error_metric(batch[0].target, protocol)
        for item, (errors, symmetric_errors) in zip(batch, _compute_errors(metric, batch), strict=True):
            fractions = float((errors == 0).mean()), float((errors * metric.size <= within).mean())
            symmetric_error = None if symmetric_errors is None else 100 * float(symmetric_errors.mean())
            names, records = (item.source.name, item.target.name), (item.target, item.source)
            scores.append(PairScore(*names, 100 * float(errors.mean()), *fractions, symmetric_error, records))
            curve_sums["asymmetric"] += compute_princeton_curve(errors).y
            curve_sums["symmetric"] += (
                0 if symmetric_errors is None else compute_princeton_curve(symmetric_errors).y
            )
    if any(score.symmetric_error is None for score in scores):
        del curve_sums["symmetric"]
    curves = {setting: Curve(RADII, total / max(len(scores), 1)) for setting, total in curve_sums.items()}
    return MapScores(scores, curves)


def make_error_metric(target: Record, protocol: ErrorProtocol = DEFAULT_PROTOCOL) -> GeodesicErrorMetric:
    """Return the metric on the vertices of the target's file, whatever its `max_vertices`."""
    operators = RecordOperators(target)
    surface = operators.cleaned(CleanedSurface())
    if SUBSAMPLING_REPAIR in surface.repairs:
        # A cloud of noisy scan lines forms a surface only after subsampling.
        with suppress(ShapeError):
            surface = CleanedSurface().compute(operators.shape, replace(target.placement, max_vertices=None))
    return GeodesicErrorMetric(surface, protocol, operators.shape.vertices)


def _batch_by_target(maps: Iterable[PredictedMap]) -> Iterator[list[PredictedMap]]:
    batch: list[PredictedMap] = []
    vertex_count = 0
    for item in maps:
        if batch and (item.target is not batch[0].target or vertex_count >= _BATCH_VERTEX_COUNT):
            yield batch
            batch, vertex_count = [], 0
        batch.append(item)
        vertex_count += len(item.predicted_vertices)
    if batch:
        yield batch


def _compute_errors(
    metric: GeodesicErrorMetric, batch: Sequence[PredictedMap]
) -> Iterable[tuple[Array, Array | None]]:
    """Return the per-vertex errors of each map, in the asymmetric and in the symmetric setting."""
    offsets = np.cumsum([len(item.predicted_vertices) for item in batch])[:-1]
    predicted = np.concatenate([item.predicted_vertices for item in batch])
    errors = metric.compute_errors(
        predicted, np.concatenate([item.matches.target_vertices for item in batch])
    )
    symmetric = [vertices for item in batch if (vertices := item.matches.symmetric_vertices) is not None]
    if not symmetric:
        return ((map_errors, None) for map_errors in np.split(errors, offsets))
    symmetric_errors = metric.compute_symmetric_errors(predicted, np.concatenate(symmetric), errors)
    return zip(np.split(errors, offsets), np.split(symmetric_errors, offsets), strict=True)
