"""The data of the page's 3D viewers: a few pairs of shapes per run, decimated and quantized."""

import base64
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps

from ...evaluation.map_result import MapResult
from ...evaluation.map_scores import make_error_metric
from ...evaluation.maps import PredictionCache
from ...evaluation.retrieval import RetrievalResult
from ...evaluation.true_matches import TrueMatches, find_true_matches
from ...match.prediction import Described
from ...match.refinement.neighbourhoods import find_nearest_marked
from ...ops.core.arrays import Array
from ...ops.core.surface import Surface
from ...ops.geometry.geodesics.solver import Metric
from ...store.dataset import Record
from ...train.runs.run import Run
from ..render.camera import VertexPairs, to_camera_frame
from ..render.colours import compute_position_colours
from .run_result import RunResult

type _Json = dict[str, Any]

MAX_WORST_SCENES = 3
_MAX_VERTICES = 12_000
# Descriptors are reduced to the principal components that explain this fraction of their variance.
_VARIANCE_FRACTION, _MAX_COMPONENTS = 0.995, 32
# The geodesic error at the end of the colour scale.
_MAX_ERROR = 0.25


class _DecimatedShape(NamedTuple):
    record: Record
    surface: Surface
    samples: Array  # (s,) the vertices of `surface` that are drawn
    faces: Array  # (m, 3) indices into `samples`
    nearest_sample: Array  # (n,) an index into `samples` for each vertex of `surface`
    descriptors: Array | None  # (s, d)


class ViewerData:
    """The scenes that viewer.js displays. An array that several scenes share is stored once.

    Args:
        run_results: The evaluated runs. A result type with no 3D view contributes no scene.
        up: The up axis, as in `to_camera_frame`.

    Attributes:
        matches: The scenes of the match viewer.
        similarities: The scenes of the similarity viewer.
    """

    def __init__(self, run_results: Sequence[RunResult], up: str | None) -> None:
        self._up, self._labels = up, [item.label for item in run_results]
        self._array_indices: dict[str, int] = {}
        self.matches: list[_Json] = []
        self.similarities: list[_Json] = []
        for run_index, item in enumerate(run_results):
            if isinstance(item.result, MapResult):
                self._add_pairs(run_index, item.run, item.result)
            elif isinstance(item.result, RetrievalResult):
                self._add_queries(run_index, item.run, item.result)

    def to_dict(self) -> _Json:
        """Return the JSON-serializable data that the page embeds."""
        tables = {name: colormaps[name](np.arange(256), bytes=True)[:, :3] for name in ("hot_r", "coolwarm")}
        colour_maps = {name: self._encode_array(table, "u1") for name, table in tables.items()}
        data = {"arrays": list(self._array_indices), "colourMaps": colour_maps, "maxError": 100 * _MAX_ERROR}
        return data | {"runs": self._labels, "matches": self.matches, "similarities": self.similarities}

    def _add_pairs(self, run_index: int, run: Run, result: MapResult) -> None:
        cache, pairs = PredictionCache(run), result.rank_pairs()
        median = len(pairs) // 2
        for rank in dict.fromkeys([median, *range(min(MAX_WORST_SCENES, len(pairs)))]):
            records = pairs[rank].records
            predictions = cache.describe_target(records[0]), cache.describe(records[1])
            target, source = shapes = list(map(_decimate_shape, records, predictions))
            vertex_map = run.compute_vertex_map(predictions[1], predictions[0], result.refine)
            label = "Median pair" if rank == median else f"Worst pair {rank + 1}"
            title, matches = f"{label}: error {pairs[rank].error:.2f}", find_true_matches(*records[::-1])
            # The ground truth aligns the shapes, since a wrong map would be disguised by its own alignment.
            true_pairs = matches.source_vertices, matches.target_vertices
            scene = self._make_scene(run_index, rank, title, shapes, [true_pairs])
            target_vertices = vertex_map[source.surface.source_index[source.samples]]
            sample_map = target.nearest_sample[target.surface.surface_index[target_vertices]]
            errors = _compute_errors(source, target, vertex_map, matches)
            levels = np.ceil(255 * (errors / _MAX_ERROR).clip(0, 1))
            arrays = {"map": self._encode_array(sample_map, "u2"), "errors": self._encode_array(levels, "u1")}
            self.matches.append(scene | arrays)
            if rank == median:
                self._add_similarity(scene, shapes)

    def _add_queries(self, run_index: int, run: Run, result: RetrievalResult) -> None:
        queries = result.get_item_rows()
        for rank in dict.fromkeys([len(queries) // 2, 0]):
            records = [result.dataset[queries[rank][key]] for key in ("query", "nearest")]
            shapes = [_decimate_shape(record, run.described(record)) for record in records]
            title = f"{'Median' if rank else 'Worst'} query and its nearest shape"
            self._add_similarity(self._make_scene(run_index, rank, title, shapes), shapes)

    def _add_similarity(self, scene: _Json, shapes: Sequence[_DecimatedShape]) -> None:
        descriptors = [shape.descriptors for shape in shapes if shape.descriptors is not None]
        if len(descriptors) == 2:
            reduced, variance = _reduce_descriptors(np.concatenate(descriptors))
            encoded = [self._encode_array(rows, "i1") for rows in np.split(reduced, [len(descriptors[0])])]
            self.similarities.append(scene | {"descriptors": encoded, "variance": round(variance, 3)})

    def _make_scene(
        self,
        run_index: int,
        rank: int,
        title: str,
        shapes: list[_DecimatedShape],
        matches: Sequence[VertexPairs] = (),
    ) -> _Json:
        meshes: list[_Json] = []
        camera_points = to_camera_frame([shape.record.shape for shape in shapes], self._up, matches)
        for shape, points in zip(shapes, camera_points, strict=True):
            points = points[shape.surface.source_index[shape.samples]]
            # Each shape is quantized on its own scale, so that its array is identical in every scene.
            extent = float(np.abs(points).max()) or 1.0
            mesh: _Json = {"name": shape.record.name, "category": shape.record.entry.category}
            mesh["step"] = extent / 2047
            mesh["points"] = self._encode_array(np.round(2047 * points / extent), "i2")
            mesh["faces"] = self._encode_array(shape.faces[shape.faces[:, 0].argsort(kind="stable")], "u2")
            if not meshes:
                colours = compute_position_colours(points, stripe_contrast=0)
                mesh["colours"] = self._encode_array(np.round(255 * colours), "u1")
            meshes.append(mesh)
        return {"run": run_index, "rank": rank, "title": title, "shapes": meshes}

    def _encode_array(self, values: Array, dtype: str) -> _Json:
        """Delta-encode each column with wraparound, shuffle the bytes into planes, and deflate them."""
        columns = values.reshape(len(values), values[:1].size or 1).T.astype(f"<{dtype}")
        deltas = np.ascontiguousarray(np.diff(columns, prepend=columns.dtype.type(0)))
        encoded = base64.b64encode(zlib.compress(deltas.reshape(-1, 1).view(np.uint8).T.tobytes())).decode()
        index = self._array_indices.setdefault(encoded, len(self._array_indices))
        return {"index": index, "dtype": dtype, "columnCount": len(columns)}


def _decimate_shape(record: Record, prediction: Described) -> _DecimatedShape:
    """Cluster the vertices around at most _MAX_VERTICES farthest-point samples."""
    surface, faces = prediction.surface, prediction.surface.faces
    samples = nearest = np.arange(len(surface.vertices))
    if len(samples) > _MAX_VERTICES:
        samples, nearest = Metric(surface, "edges").sample_vertices(_MAX_VERTICES)
        faces = nearest[faces]
        faces = faces[(faces != faces[:, [1, 2, 0]]).all(axis=1)]
    descriptors = None if prediction.descriptors is None else prediction.descriptors[samples]
    return _DecimatedShape(record, surface, samples, faces, nearest.clip(0), descriptors)


def _compute_errors(
    source: _DecimatedShape, target: _DecimatedShape, vertex_map: Array, matches: TrueMatches
) -> Array:
    """Return the error of each source sample, or of the nearest vertex that has ground truth."""
    metric = make_error_metric(target.record)
    errors = np.full(len(source.surface.vertices), np.nan)
    rows = source.surface.surface_index[matches.source_vertices]
    errors[rows] = metric.compute_errors(vertex_map[matches.source_vertices], matches.target_vertices)
    return np.asarray(errors[find_nearest_marked(source.surface, ~np.isnan(errors))[source.samples]])


def _reduce_descriptors(descriptors: Array) -> tuple[Array, float]:
    """Return the principal components, uniformly scaled to int8, and the explained variance fraction."""
    centred = descriptors - descriptors.mean(axis=0, dtype=np.float64)
    variances, axes = np.linalg.eigh(centred.T @ centred)
    fractions = np.cumsum(variances[::-1]) / (variances.sum() or 1.0)
    count = min(int(np.searchsorted(fractions, _VARIANCE_FRACTION)) + 1, _MAX_COMPONENTS, len(fractions))
    reduced = centred @ axes[:, ::-1][:, :count]
    return np.round(127 * reduced / (np.abs(reduced).max() or 1.0)), float(fractions[count - 1])
