"""The search for the variants of two shapes that match best.

A good match of two closed, connected shapes is accepted at once. Otherwise subsets of the components, the
other side of an open sheet and other sizes are tried, and compared by `MapFit.overlap`.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from ..errors import ShapeError
from ..ops.core.arrays import Array
from .components import is_concave
from .functional_maps.spectra import normalize_scales
from .prediction import Described, SurfaceMap, predict_targets
from .quality import MIN_GOOD_QUALITY, MapFit, measure_fit
from .refinement.registry import refine
from .variants import ShapeVariants, Variant

type VariantPair = tuple[Variant, Variant]
type PairMatcher = Callable[[Described, Described, Array], tuple[Array, Array]]

# Components are excluded only if that raises the overlap by this factor. The fragments of a partial shape
# match less well than its largest component, although they have counterparts.
_MIN_EXCLUSION_GAIN, _MIN_PARTIAL_EXCLUSION_GAIN = 1.05, 1.3
# Excluding a component raises the overlap if its matched fraction is below this fraction of the mean.
_MAX_UNMATCHED_RATIO = 0.5
# Fractions of the complete size. A map is accurate enough to measure a size that is within about 20%.
_SIZE_GRID = (0.75, 0.55, 0.4)
_MIN_SIZE, _MAX_SIZE_ITERATIONS = 0.25, 3
# Relative errors of size that are not corrected. Complete shapes differ in their proportions.
_OPEN_SIZE_TOLERANCE, _CLOSED_SIZE_TOLERANCE = 0.04, 0.15


class Attempt(NamedTuple):
    """The unrefined maps between the cleaned surfaces of two variants, and their fit."""

    variants: VariantPair
    forward: Array
    backward: Array
    fit: MapFit


class MatchResult(NamedTuple):
    """A map between the vertices of two files.

    Attributes:
        targets: (n,) the target vertex of each source vertex.
        confidence: (n,) from 0 to 1; 0 on components that have no counterpart.
        quality: The estimated probability that the map is correct.
    """

    targets: Array
    confidence: Array
    quality: float

    @property
    def is_good(self) -> bool:
        return self.quality >= MIN_GOOD_QUALITY


def match_predictions(source: Described, target: Described, landmarks: Array) -> tuple[Array, Array]:
    """Return the forward and backward maps between a model's predictions, which ignore `landmarks`."""
    return predict_targets(source, target), predict_targets(target, source)


@dataclass
class VariantSearch:
    """Matches variants of two shapes, each pair at most once.

    Attributes:
        shapes: The source and the target.
        match_pair: Maps two predictions and (l, 2) landmarks on their surfaces to the two opposite maps.
        landmarks: (l, 2) known matches, as vertex indices of the files.
        can_resize: Whether the model can match partial shapes, so that their sizes are searched.
        is_exhaustive: Whether a closed shape that matches poorly is tried as a partial shape too.
    """

    shapes: tuple[ShapeVariants, ShapeVariants]
    match_pair: PairMatcher = match_predictions
    landmarks: Array = field(default_factory=lambda: np.empty((0, 2), int))
    can_resize: bool = False
    is_exhaustive: bool = False
    _attempts: dict[VariantPair, Attempt] = field(default_factory=dict, init=False)

    def find_best(self) -> Attempt:
        """Return the best attempt."""
        if all(shape.identified for shape in self.shapes):
            return self.match_variants((self.shapes[0].default, self.shapes[1].default))
        initial = self._match_foreground()
        subset = self._search_components(initial)
        best = self._search_orientations(subset)
        # At a wrong size, one component of a partial shape can match better than all of them.
        if subset is not initial and self._has_open_subset(subset.variants):
            foreground = self._search_orientations(initial)
            best = self._select_best(foreground, [best.variants], _MIN_PARTIAL_EXCLUSION_GAIN)
        return self._exclude_unmatched(best)

    def match_variants(self, variants: VariantPair) -> Attempt:
        """Return the attempt on `variants`. Raises ShapeError if the model cannot match them."""
        if variants not in self._attempts:
            columns = zip(self.shapes, variants, self.landmarks.T, strict=True)
            landmarks = [
                shape.get_file_surface(item).surface_index[rows] if len(rows) else rows
                for shape, item, rows in columns
            ]
            maps = self.match_pair(*self._describe(variants), np.column_stack(landmarks))
            self._attempts[variants] = Attempt(variants, *maps, self._measure_fit(variants, *maps))
        return self._attempts[variants]

    def make_result(self, attempt: Attempt, refinement: str) -> MatchResult:
        """Refine `attempt` by the method `refinement`, and convert it to the indices of the files."""
        variants, fit = attempt.variants, attempt.fit
        initial = SurfaceMap(attempt.forward, fit.directions[0].consistency)
        surface_map = refine(*self._describe(variants), initial, refinement)
        if surface_map is not initial:
            fit = self._measure_fit(variants, surface_map.targets, attempt.backward)
        surfaces = (shape.get_file_surface(item) for shape, item in zip(self.shapes, variants, strict=True))
        targets, confidence = surface_map.on_files(*surfaces)
        confidence[~self.shapes[0].get_file_mask(variants[0]) | self.shapes[0].find_debris()] = 0
        targets[self.landmarks[:, 0]], confidence[self.landmarks[:, 0]] = self.landmarks[:, 1], 1
        return MatchResult(targets, confidence, fit.quality)

    def _describe(self, variants: VariantPair) -> tuple[Described, Described]:
        return self.shapes[0].describe(variants[0]), self.shapes[1].describe(variants[1])

    def _measure_fit(self, variants: VariantPair, forward: Array, backward: Array) -> MapFit:
        predictions = self._describe(variants)
        # The search for sizes needs the stretch between the sizes that the model saw.
        source, target = (
            item.surface for item in (predictions if self.can_resize else normalize_scales(*predictions))
        )
        # Landmarks may specify an orientation-reversing map.
        return measure_fit(source, target, forward, backward, allow_reflection=len(self.landmarks) > 0)

    def _select_best(self, best: Attempt, candidates: Iterable[VariantPair], gain: float = 1.0) -> Attempt:
        """Return the best candidate, unless its overlap is at most `gain` times that of `best`."""
        min_overlap = gain * best.fit.overlap
        for variants in filter(self._contains_landmarks, candidates):
            with suppress(ShapeError):
                if (attempt := self.match_variants(variants)).fit.overlap > min_overlap:
                    best, min_overlap = attempt, attempt.fit.overlap
        return best

    def _contains_landmarks(self, variants: VariantPair) -> bool:
        columns = zip(self.shapes, variants, self.landmarks.T, strict=True)
        return all(shape.get_file_mask(variant)[rows].all() for shape, variant, rows in columns)

    def _has_open_subset(self, variants: VariantPair) -> bool:
        pairs = zip(self.shapes, variants, strict=True)
        return any(variant != shape.default and shape.is_open(variant) for shape, variant in pairs)

    def _match_foreground(self) -> Attempt:
        source, target = self.shapes
        foreground = source.default, target.default
        complete = Variant(source.components.complete), Variant(target.components.complete)
        best = self.match_variants(foreground if self._contains_landmarks(foreground) else complete)
        # A plane or a wall may have a counterpart, as the top of a table has.
        if not best.fit.is_good or (foreground[0] != complete[0] and foreground[1] != complete[1]):
            best = self._select_best(best, [complete], 1 / _MIN_EXCLUSION_GAIN)
        return best

    def _search_components(self, best: Attempt) -> Attempt:
        foreground = self.shapes[0].default, self.shapes[1].default
        sources, targets = (list(map(Variant, shape.components.list_singles())) for shape in self.shapes)
        one_sided = [*product(sources, foreground[1:]), *product(foreground[:1], targets)]
        best = self._select_best(best, one_sided, _MIN_EXCLUSION_GAIN)
        # The overlap does not penalize the exclusion of a component together with its counterpart.
        if not best.fit.is_good:
            candidate = self._select_best(best, product(sources, targets), _MIN_EXCLUSION_GAIN)
            best = candidate if candidate.fit.is_good else best
        return best

    def _exclude_unmatched(self, best: Attempt) -> Attempt:
        """Try the match without the components that it matches much worse than the others."""
        for side, shape in enumerate(self.shapes):
            variant, matched_areas = best.variants[side], best.fit.directions[side].matched_areas
            if len(variant.components) == 1:
                continue
            file_indices = shape.get_file_surface(variant).source_index
            labels, count = shape.get_file_labels()[file_indices], len(shape.components.complete)
            expected = np.bincount(labels, best.fit.directions[side].weights, count) * matched_areas.sum()
            is_unmatched = np.bincount(labels, matched_areas, count) < _MAX_UNMATCHED_RATIO * expected
            selection = variant.components - set(np.flatnonzero(is_unmatched).tolist())
            if selection != variant.components and shape.components.can_match(selection):
                kept, previous = (shape.components.get_area(item) for item in (selection, variant.components))
                size = variant.size and variant.size * (kept / previous) ** 0.5
                variants = _replace_variants(best.variants, [side], components=selection, size=size)
                gain = _MIN_PARTIAL_EXCLUSION_GAIN if shape.is_open(variant) else _MIN_EXCLUSION_GAIN
                best = self._select_best(best, [variants], gain)
        return best

    def _search_orientations(self, best: Attempt) -> Attempt:
        sides = [side for side in (0, 1) if self.shapes[side].can_flip(best.variants[side])]
        concave = [side for side in sides if is_concave(self._describe(best.variants)[side].surface)]
        flips = [
            _replace_variants(best.variants, group, is_flipped=True)
            for group in ([concave] if concave else []) + [[side] for side in sides]
        ]
        if concave:
            best = self._select_best(best, flips[:1])
        # Each orientation needs its own size before it can be compared.
        for variants in dict.fromkeys([best.variants, *flips]):
            with suppress(ShapeError):
                candidate = self._search_sizes(self.match_variants(variants))
                best = self._select_best(best, [candidate.variants])
            if best.fit.is_good:
                break
        return best

    def _search_sizes(self, initial: Attempt) -> Attempt:
        priors = {side: shape.size_prior for side, shape in enumerate(self.shapes) if shape.size_prior}
        if not self.can_resize or not priors:
            return initial
        open_sides = [side for side in priors if self.shapes[side].is_open(initial.variants[side])]
        tolerance = _OPEN_SIZE_TOLERANCE if open_sides else _CLOSED_SIZE_TOLERANCE
        best = self._correct_sizes(initial, open_sides or list(priors), tolerance)
        sides = list(priors) if self.is_exhaustive else open_sides
        groups = [[side] for side in sides] + ([sides] if len(sides) > 1 else [])
        for fraction, group in product(_SIZE_GRID, groups):
            if best.fit.is_good:
                break
            size = fraction * priors[group[0]].complete_size
            best = self._select_best(best, [_replace_variants(initial.variants, group, size=size)])
        best = self._correct_sizes(best, open_sides or list(priors), tolerance)
        # Between two poor maps the difference is noise, which is no evidence that a closed shape is partial.
        return best if open_sides or best.fit.is_good else initial

    def _correct_sizes(self, best: Attempt, sides: list[int], tolerance: float) -> Attempt:
        """Iterate toward the size at which the map neither stretches nor shrinks its patches."""
        for _, side in product(range(_MAX_SIZE_ITERATIONS), sides):
            shape, variant = self.shapes[side], best.variants[side]
            if shape.size_prior is None or (best.fit.is_good and shape.has_physical_size(variant)):
                continue
            surface, complete_size = shape.describe(variant).surface, shape.size_prior.complete_size
            size = surface.area**0.5 / surface.unit
            estimate = size * best.fit.stretch ** (-1 if side else 1)
            estimate = min(max(estimate, _MIN_SIZE * complete_size), max(size, complete_size))
            if abs(np.log(estimate / size)) > tolerance:
                best = self._select_best(best, [_replace_variants(best.variants, [side], size=estimate)])
        return best


def _replace_variants(variants: VariantPair, sides: list[int], **changes: Any) -> VariantPair:
    first, second = (
        item._replace(**changes) if side in sides else item for side, item in enumerate(variants)
    )
    return first, second
