"""Matching two shapes, with or without a run."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ...errors import UsageError
from ...io.loading import ShapeLike, load_shape
from ...io.outputs import check_outputs
from ...io.vertex_files import read_field, read_landmarks
from ...io.writers.attribute_transfer import TRANSFERRED_MESH, check_mesh_format, write_transferred_attributes
from ...io.writers.vertex_arrays import CONFIDENCE, MAP, write_confidence, write_map
from ...match.axiomatic import compute_axiomatic_maps
from ...match.components import Components
from ...match.prediction import Described, SurfaceMap
from ...match.refinement import registry
from ...match.variant_search import MatchResult, VariantSearch
from ...match.variants import ShapeVariants
from ...ops.core.arrays import Array
from ...ops.core.operator_cache import Operators
from .concurrency import map_pair

if TYPE_CHECKING:
    from ..runs import RunLike


def match(
    a: ShapeLike,
    b: ShapeLike,
    run: "RunLike | None" = None,
    *,
    out: str | Path | None = None,
    refine: str | None = None,
    landmarks: str | Path | ArrayLike | None = None,
    confidence: str | Path | None = None,
    carry: str | Path | None = None,
    field: str | Path | ArrayLike | None = None,
    device: str | None = None,
    trusted: bool = False,
    **scale_options: Any,
) -> Array:
    """Return the (n,) map from `a` to `b`: for each vertex of `a`, the 0-based vertex of `b` that it matches.

    Args:
        a, b: Paths, `Shape`s or records. Vertices are indexed as in the files.
        run, device, trusted: As for `load_run`. Without a run, the training-free method is used.
        out: A text file to write the map to, with one index for each line.
        refine: A refinement method, or "none". Defaults to the run's.
        landmarks: Without a run, (l, 2) pairs of a vertex of `a` and a vertex of `b`, or a file of them.
        confidence: A text file to write the confidence of each match to, from 0 to 1.
        carry: A .ply or .vtp file to write `a` to, with the colours transferred from `b`.
        field: Values with a row for each vertex of `b`, or a file of them, to transfer into `carry`.
        **scale_options: `scale`, `units`, `max_vertices` and `intrinsics`, as for `ingest`.

    Raises:
        UsageError: If the arguments conflict, or an output would replace an input or a file of another type.
        ShapeError: If a shape, `landmarks` or `field` is invalid, or `run` cannot match such a shape.
    """
    return match_with_quality(
        a,
        b,
        run,
        out=out,
        refine=refine,
        landmarks=landmarks,
        confidence=confidence,
        carry=carry,
        field=field,
        device=device,
        trusted=trusted,
        **scale_options,
    ).targets


def match_with_quality(
    a: ShapeLike,
    b: ShapeLike,
    run: "RunLike | None" = None,
    *,
    out: str | Path | None = None,
    refine: str | None = None,
    landmarks: str | Path | ArrayLike | None = None,
    confidence: str | Path | None = None,
    carry: str | Path | None = None,
    field: str | Path | ArrayLike | None = None,
    device: str | None = None,
    trusted: bool = False,
    **scale_options: Any,
) -> MatchResult:
    """Do the same as `match`, and return the map as `targets`, with its `confidence` and `quality`."""
    inputs = a, b, landmarks, field, scale_options.get("intrinsics")
    outputs = {"out": (out, MAP), "confidence": (confidence, CONFIDENCE), "carry": (carry, TRANSFERRED_MESH)}
    check_outputs(outputs, inputs)
    registry.check_refinement(refine or "none")
    if run is not None and landmarks is not None:
        raise UsageError("`landmarks` applies only to matching without a run; omit it or `run`")
    if carry is not None:
        check_mesh_format(Path(carry))
    elif field is not None:
        raise UsageError("`field` needs `carry`, the mesh file that the transferred values are written to")
    model = None
    if run is not None:
        # Deferred, so that matching without a run does not import torch.
        from ..runs import load_run

        model = load_run(run, device=device, trusted=trusted)
    prepare_shape = _load_without_prediction if model is None else model.prepare_shape
    source, target = map_pair(partial(prepare_shape, **scale_options), a, b)
    source_shape, target_shape = source.operators.shape, target.operators.shape
    vertex_counts = len(source_shape.vertices), len(target_shape.vertices)
    values = None if field is None else read_field(field, *vertex_counts)
    if model is None:
        pairs = np.empty((0, 2), int) if landmarks is None else read_landmarks(landmarks, *vertex_counts)
        search = VariantSearch((source, target), compute_axiomatic_maps, pairs)
        result = search.make_result(search.find_best(), refine or "none")
    else:
        result = model.compute_match(source, target, refine)
    if out is not None:
        write_map(Path(out), result.targets)
    if confidence is not None:
        write_confidence(Path(confidence), result.confidence)
    if carry is not None:
        surface_map = SurfaceMap(result.targets, result.confidence)
        write_transferred_attributes(Path(carry), source_shape, target_shape, surface_map, values)
    return result


def _load_without_prediction(shape: ShapeLike, **scale_options: Any) -> ShapeVariants:
    loaded = load_shape(shape, **scale_options)
    if loaded.record is None:
        is_partial = loaded.shape.is_scan and scale_options.get("scale") not in ("area", "diameter")
    else:
        is_partial = loaded.shape.is_scan or loaded.record.entry.is_part

    def describe_operators(operators: Operators) -> Described:
        return Described(replace(loaded, operators=operators).surface, operators, partial=is_partial)

    return ShapeVariants(loaded.name, loaded.operators, Components(loaded.surface), describe_operators)
