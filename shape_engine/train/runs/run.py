"""A trained model, ready to describe and match shapes."""

import threading
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from ...errors import EngineError, UsageError
from ...evaluation.options import EvaluationOptions
from ...evaluation.result import EvaluationResult
from ...io.loading import LoadedShape, ShapeLike, load_shape
from ...io.sources.files import prefix_errors
from ...match.components import Components
from ...match.prediction import Described, SurfaceMap, predict_targets
from ...match.refinement.registry import check_refinement, refined_map
from ...match.variant_search import MatchResult, VariantSearch
from ...match.variants import ShapeVariants, SizePrior
from ...ops.core.arrays import Array
from ...ops.core.surface import Surface
from ...store.dataset import Dataset
from ...store.store import open_store
from ..config.settings import Settings
from ..devices import move_to_device
from ..tasks.base import Task
from ..tasks.registry import get_task_class
from ..tasks.retrieval import RetrievalTask
from .config import RunConfig
from .coverage import MAX_PARTIAL_AREA, TrainingCoverage
from .reference import identify_variant, read_reference

# Shapes may be described in several threads, but a network uses every core and may keep state.
_PREDICTION_LOCK = threading.Lock()


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """A task with its weights.

    Attributes:
        metrics: the contents of the run's metrics.json.
        directory: where it is saved; None for a training-free model.
    """

    config: RunConfig
    task: Task
    metrics: dict[str, Any] = field(default_factory=dict)
    directory: Path | None = None

    def __repr__(self) -> str:
        return f"Run({self.settings.architecture.model}, {self.settings.task}, {self.directory})"

    @property
    def settings(self) -> Settings:
        return self.config.settings

    @property
    def label_space(self) -> str | None:
        return self.config.label_space

    @property
    def refinement(self) -> str:
        """The default `refine` of `match` and `evaluate`."""
        return str(self.metrics.get("refine", "none"))

    def with_task(self, name: str | None) -> Self:
        """Return the run for the task `name`. Any network's features can serve retrieval.

        Raises:
            UsageError: for any other change of task.
        """
        if name is None or name == self.settings.task:
            return self
        if get_task_class(name) is not RetrievalTask:
            run_name = self.directory or self.settings.architecture.model
            raise UsageError(f"{run_name} was made for the task {self.settings.task}, and cannot do {name}")
        config = replace(self.config, settings=replace(self.settings, task=name), label_space=None)
        return replace(self, config=config, task=RetrievalTask(self.task.network, config.settings, 0))

    def evaluate(self, dataset: Dataset, options: EvaluationOptions) -> EvaluationResult:
        """Score the run on a split of `dataset`, by its task's protocol."""
        return self.task.evaluate(self, dataset, options)

    def describe(self, shape: ShapeLike, **load_options: Any) -> Array:
        """Return (n, d) float32: a descriptor for each vertex of the shape. Options are as in `described`."""
        if self._reference is None:
            loaded = self._load_shape(shape, **load_options)
            self._check_triangulation(loaded.surface, loaded.name)
            prediction, surface = self._predict(loaded), loaded.surface
        else:
            variants = self.prepare_shape(shape, **load_options)
            prediction, surface = (
                variants.describe(variants.default),
                variants.get_file_surface(variants.default),
            )
        if prediction.descriptors is None:
            raise UsageError(f"the model {self.settings.architecture.model} gives labels, not descriptors")
        descriptors: Array = prediction.descriptors[surface.surface_index]
        return descriptors

    def match(
        self, source: ShapeLike, target: ShapeLike, refine: str | None = None, **load_options: Any
    ) -> Array:
        """Return (n,): for each vertex of `source`, the index of the matching vertex of `target`."""
        check_refinement(refine or self.refinement)
        first, second = (self.prepare_shape(shape, **load_options) for shape in (source, target))
        return self.compute_match(first, second, refine).targets

    def prepare_shape(self, shape: ShapeLike, **load_options: Any) -> ShapeVariants:
        """Do the work of a match that needs only one shape. Options are as in `described`.

        Raises:
            ShapeError: if the shape cannot be read, or this is a packaged run for another kind of shape.
        """
        loaded, stats = self._load_shape(shape, **load_options), self.config.normalization
        size_prior = None
        if loaded.record is None and load_options.get("scale") is None:
            scan_size = (stats.min_size * stats.max_size) ** 0.5
            size_prior = SizePrior(stats.characteristic_length, max(stats.max_size, 1.0), scan_size)
        variants = ShapeVariants(
            loaded.name,
            loaded.operators,
            Components(loaded.surface),
            lambda operators: self._predict(replace(loaded, operators=operators)),
            size_prior,
        )
        if self._reference is not None:
            return replace(variants, identified=identify_variant(variants, self._reference))
        variants.describe(variants.default)
        return variants

    def compute_match(
        self, source: ShapeVariants, target: ShapeVariants, refine: str | None = None
    ) -> MatchResult:
        """Match two results of `prepare_shape`, choosing their components, orientations and sizes.

        Raises:
            ShapeError: if a shape is partial, or has another triangulation, and the run cannot match that.
        """
        search = VariantSearch((source, target), can_resize=self._coverage.has_parts)
        best = search.find_best()
        self._coverage.check_completeness(search.shapes, best)
        for shape, variant in zip(search.shapes, best.variants, strict=True):
            self._check_triangulation(shape.describe(variant).surface, shape.name)
        return search.make_result(best, refine or self.refinement)

    def compute_vertex_map(self, source: Described, target: Described, refine: str | None = None) -> Array:
        """Return the map between the two files' vertices, without confidences, which take a second search."""
        if (refine or self.refinement) == "none":
            targets = predict_targets(source, target)
        else:
            targets = self.compute_surface_map(source, target, refine).targets
        return np.asarray(target.surface.source_index[targets[source.surface.surface_index]])

    def compute_surface_map(
        self, source: Described, target: Described, refine: str | None = None
    ) -> SurfaceMap:
        """Return the map between the cleaned surfaces, with confidences."""
        return refined_map(source, target, refine or self.refinement)

    def described(self, shape: ShapeLike, **load_options: Any) -> Described:
        """Return the model's prediction on the cleaned surface.

        A Shape or a file is normalized as the training shapes were, unless `scale`, `units` or `max_vertices`
        say otherwise, as at ingest. A depth image needs `intrinsics`. A record keeps its normalization, and
        its stored operators are used where they are current.

        Raises:
            ShapeError: if the shape cannot be read, or its size is far from that of the training shapes.
        """
        return self._predict(self._load_shape(shape, **load_options))

    @cached_property
    def _reference(self) -> ShapeVariants | None:
        return None if self.directory is None else read_reference(self.directory)

    @cached_property
    def _coverage(self) -> TrainingCoverage:
        """The saved coverage or, for a run that was saved without it, what else is known of its data."""
        config, stats = self.config, self.config.normalization
        if config.coverage is not None or not config.sources:
            return config.coverage or TrainingCoverage()
        if self._depends_on_triangulation and config.store is not None:
            with suppress(EngineError):
                store = open_store(config.store)
                datasets = [store.dataset(f"{source.dataset}@{source.commit}") for source in config.sources]
                return TrainingCoverage.from_datasets(datasets)
        return TrainingCoverage(has_parts=stats.scale is None or stats.min_size**2 < MAX_PARTIAL_AREA)

    @property
    def _depends_on_triangulation(self) -> bool:
        """Charts contain a fixed number of nearest vertices, so their layout identifies a shared mesh."""
        return any(spec.kind == "charts" for spec in self.settings.architecture.get_specs().values())

    def _check_triangulation(self, surface: Surface, name: str) -> None:
        if self._depends_on_triangulation:
            self._coverage.check_triangulation(surface, name)

    def _load_shape(self, shape: ShapeLike, **load_options: Any) -> LoadedShape:
        return load_shape(shape, self.config.normalization.get_placement, **load_options)

    def _predict(self, loaded: LoadedShape) -> Described:
        operators, surface = loaded.operators, loaded.surface
        if self.config.sources:
            self.config.normalization.check_size(surface, loaded.name)
        device = next(self.task.parameters(), torch.empty(0)).device
        with prefix_errors(loaded.name):
            inputs = move_to_device(self.config.make_reader()(operators), device)
        # The operators that a refinement needs later are far smaller than the model's.
        operators.evict(lambda spec: spec.kind not in ("surface", "laplacian", "eigenbasis"))
        # Always float32: bfloat16's rounding would make a match depend on the order of the vertices.
        with _PREDICTION_LOCK, torch.no_grad():
            predicted = self.task.eval().predict(inputs)
        if loaded.record is not None:
            is_partial = loaded.record.entry.is_part
        else:
            # A file does not say that it is partial, but it may be scaled like the run's complete shapes.
            is_partial = (
                operators.placement.unit is not None and surface.area < MAX_PARTIAL_AREA * surface.unit**2
            )
        return Described(surface, operators, partial=is_partial or loaded.shape.is_scan, **predicted)
