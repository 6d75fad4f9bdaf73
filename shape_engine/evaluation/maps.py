"""Evaluation of the vertex maps that a model predicts between the shapes of a split."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..bounded_cache import BoundedCache
from ..errors import EngineError, ShapeError, UsageError
from ..match.metrics.curves import Curve, DescriptorSamples, cmc, roc, sample_descriptor_matches
from ..match.prediction import Described
from ..match.refinement.registry import check_refinement, list_candidate_refinements
from ..ops.cleaning.surface_builder import SUBSAMPLING_REPAIR
from ..store.dataset import Dataset, Record
from ..store.splits import get_split_names, make_no_pairs_error
from .map_result import MapResult, serialize_curves
from .map_scores import PredictedMap, score_maps
from .options import EvaluationOptions
from .pairs import select_pairs
from .predictor import Predictor
from .reference import describe_with_ground_truth, find_reference, has_label_space
from .true_matches import TrueMatches, build_label_index, find_true_matches

_CACHE_BYTES = 2 << 30
# An allowance for the eigenbasis that a prediction retains.
_OPERATOR_BYTES_PER_VERTEX = 1024
# The CMC and ROC curves sample about this many vertices, divided among the pairs.
_CURVE_SAMPLE_COUNT = 50_000


def evaluate_maps(predictor: Predictor, dataset: Dataset, options: EvaluationOptions) -> MapResult:
    """Score the map from source to target for each pair of `select_pairs`.

    Args:
        predictor: The model. If it has a label space, its labels are also scored on the reference shape.
        dataset: The dataset that contains `options.split`.
        options: All of them apply.

    Raises:
        UsageError: If `options.refine` is not a refinement method.
        EngineError: If the split is empty, or no two of its shapes share labels.
    """
    pairs = select_pairs(dataset, options.split, options.max_pairs)
    cache = PredictionCache(predictor)
    refine = options.refine or predictor.refinement
    check_refinement(refine)
    samples: list[tuple[DescriptorSamples, DescriptorSamples]] = []

    def predict_maps() -> Iterator[PredictedMap]:
        options.progress("matching", 0, len(pairs))
        for done, (target, source) in enumerate(pairs, 1):
            predictions = cache.describe(source), cache.describe_target(target)
            vertex_map = predictor.compute_vertex_map(*predictions, refine)
            matches = find_true_matches(source, target)
            if options.on_map is not None:
                options.on_map(source.name, target.name, vertex_map)
            if options.curves and predictions[0].labels is None and len(matches.source_vertices):
                sample_count = math.ceil(_CURVE_SAMPLE_COUNT / len(pairs))
                samples.append(_sample_descriptors(*predictions, matches, sample_count, seed=done))
            yield PredictedMap(source, target, vertex_map[matches.source_vertices], matches)
            options.progress("matching", done, len(pairs))

    maps = score_maps(predict_maps(), options.protocol)
    if not maps.scores:
        raise make_no_pairs_error(dataset, options.split)
    reference = None
    if predictor.label_space is not None:
        sampled = dict.fromkeys(record.name for pair in pairs for record in pair if record.dataset is dataset)
        names = sampled if options.max_pairs else get_split_names(dataset, options.split)
        reference = _score_on_reference(cache, [dataset[name] for name in names], refine, options)
    curves = {"princeton": maps.princeton} if options.curves else {}
    curves |= _compute_descriptor_curves(samples, list(maps.princeton)) if samples else {}
    protocol = str(options.protocol)
    protocol += "; whole shapes carry their true labels" if cache.used_ground_truth else ""
    has_partial_sources = any(source.entry.is_part for _, source in pairs)
    return MapResult(dataset, options.split, protocol, maps, refine, reference, curves, has_partial_sources)


def can_evaluate_maps(dataset: Dataset, split: str) -> bool:
    """Return whether `split` of `dataset` has at least one pair of shapes with ground truth."""
    return bool(dataset.names(split) and select_pairs(dataset, split, 1))


def get_candidate_refinements(predictor: Predictor, dataset: Dataset, split: str) -> list[str]:
    """Return "none", then the refinement methods that apply to the predictions for one pair of `split`.

    Raises:
        EngineError: If the split is empty, or no two of its shapes share labels.
    """
    if not (pairs := select_pairs(dataset, split, 1)):
        raise make_no_pairs_error(dataset, split)
    (target, source), cache = pairs[0], PredictionCache(predictor)
    return ["none", *list_candidate_refinements(cache.describe(source), cache.describe_target(target))]


class PredictionCache:
    """The most recently used predictions of `predictor`, since each shape occurs in many pairs.

    Attributes:
        used_ground_truth: Whether `describe_target` has substituted ground truth for a prediction.
    """

    def __init__(self, predictor: Predictor) -> None:
        self.predictor, self.used_ground_truth = predictor, False
        self._cache: BoundedCache[Described] = BoundedCache(_CACHE_BYTES, _estimate_bytes)

    def describe(self, record: Record) -> Described:
        """Return the prediction for `record`.

        Raises:
            ShapeError: If the model does not support the shape.
        """
        return self._cache.get((record.dataset.commit, record.name), lambda: self.predictor.described(record))

    def describe_target(self, record: Record) -> Described:
        """Return `describe(record)`, or the ground truth of a complete shape that the model cannot read.

        Raises:
            ShapeError: If the model does not support the shape, and it is partial or has other labels.
        """
        try:
            return self.describe(record)
        except ShapeError:
            if record.entry.is_part or not has_label_space(record, self.predictor.label_space):
                raise
        self.used_ground_truth = True
        ground_truth = describe_with_ground_truth(record, str(self.predictor.label_space))
        return self._cache.get((record.dataset.commit, record.name), lambda: ground_truth)


def _score_on_reference(
    cache: PredictionCache, records: Sequence[Record], refine: str, options: EvaluationOptions
) -> dict[str, Any]:
    """Return the summary's `reference`: the metrics of the maps from `records` to the reference shape."""
    label_space, labelled = cache.predictor.label_space, [record for record in records if record.entry.truth]
    sources = [record for record in labelled if has_label_space(record, label_space)]
    try:
        reference = find_reference((sources or labelled)[0], label_space)
    except EngineError as error:
        return {"refused": str(error)}
    target = describe_with_ground_truth(reference, str(label_space))
    label_index = build_label_index(reference)

    def predict_maps() -> Iterator[PredictedMap]:
        for done, source in enumerate(sources, 1):
            vertex_map = cache.predictor.compute_vertex_map(cache.describe(source), target, refine)
            matches = label_index.find_matches(source)
            yield PredictedMap(source, reference, vertex_map[matches.source_vertices], matches)
            options.progress("labelling", done, len(sources))

    maps = score_maps(predict_maps(), options.protocol, options.within)
    metrics = maps.compute_metrics() | {"within": maps.compute_mean("within")}
    metrics |= {"within_distance": options.within, "shapes": len(maps.scores), "shape": reference.name}
    return metrics | ({"princeton": serialize_curves(maps.princeton)} if options.curves else {})


def _sample_descriptors(
    source: Described, target: Described, matches: TrueMatches, max_count: int, seed: int
) -> tuple[DescriptorSamples, DescriptorSamples]:
    """Return descriptor ranks and distances at random vertices, in the asymmetric and symmetric setting."""
    if source.descriptors is None or target.descriptors is None:
        raise UsageError("curves=True requires descriptors for CMC and ROC, but the model predicted none")
    rng = np.random.default_rng(seed)
    indices = rng.permutation(len(matches.source_vertices))[:max_count]
    symmetric = matches.target_vertices if matches.symmetric_vertices is None else matches.symmetric_vertices
    candidates, rows = target.descriptors, target.surface.surface_index
    if SUBSAMPLING_REPAIR in target.surface.repairs:
        # Rank among the file's vertices: among fewer, the true match would rank higher.
        candidates, rows = candidates[rows], np.arange(len(rows))
    true_rows, symmetric_rows = rows[matches.target_vertices[indices]], rows[symmetric[indices]]
    queries = source.descriptors[source.surface.surface_index[matches.source_vertices[indices]]]
    return sample_descriptor_matches(queries, candidates, true_rows, symmetric_rows, rng)


def _compute_descriptor_curves(
    samples: Sequence[tuple[DescriptorSamples, DescriptorSamples]], settings: Sequence[str]
) -> dict[str, dict[str, Curve]]:
    curves: dict[str, dict[str, Curve]] = {"cmc": {}, "roc": {}}
    for index, setting in enumerate(settings):
        pooled = DescriptorSamples(
            *map(np.concatenate, zip(*(sample[index] for sample in samples), strict=True))
        )
        curves["cmc"][setting], curves["roc"][setting] = cmc(pooled), roc(pooled)
    return curves


def _estimate_bytes(prediction: Described) -> int:
    descriptor_bytes = 0 if prediction.descriptors is None else prediction.descriptors.nbytes
    return _OPERATOR_BYTES_PER_VERTEX * len(prediction.surface.vertices) + descriptor_bytes
