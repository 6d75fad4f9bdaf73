"""Rendering a shape, a field on it, or a match."""

import math
import os
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...errors import UsageError
from ...evaluation.map_files import read_map
from ...io.loading import LoadedShape, ShapeLike, load_shape
from ...io.outputs import check_outputs
from ...io.sources.files import prefix_errors
from ...io.vertex_files import read_vertex_values
from ...ops.core.registry import load_registry, parse_spec
from ...ops.core.result import Field
from ...ops.core.spec import Spec
from ...report.render.camera import to_camera_frame
from ...report.render.colour_transfer import make_transfer_panels
from ...report.render.display import save_png, show_window
from ...report.render.fields import FieldSelection, make_field_panel, make_plain_panel
from ...report.render.image_files import IMAGE
from ...report.render.panel import Panel
from ...store.store import StoreLike, open_store

if TYPE_CHECKING:
    from ..runs import RunLike

_TABLE_EXTENSIONS = (".txt", ".csv", ".tsv", ".npy")


def view(
    shape: ShapeLike,
    onto: ShapeLike | None = None,
    *,
    dataset: str | None = None,
    field: str | Path | Spec[Any] | None = None,
    array: str | None = None,
    column: int | None = None,
    at: int | None = None,
    time: float = FieldSelection.time,
    spectrum: int = 0,
    map: str | Path | None = None,
    base: int = 0,
    run: "RunLike | None" = None,
    refine: str | None = None,
    up: str | None = None,
    out: str | Path | None = None,
    store: StoreLike = None,
    trusted: bool = False,
    **scale_options: Any,
) -> Path | None:
    """Render a shape, a field on it, or a match between two shapes, in a window or as a PNG.

    Args:
        shape: A path, a `Shape` or a record; with `dataset`, a shape name.
        onto: A second shape. Its colours are transferred to `shape` through a map.
        dataset: "NAME[@REF]", in which the shapes are looked up by name.
        field: What to render on a single shape: an operator, which is computed unless it is stored, or a
            text or .npy file with a row of values for each vertex.
        array, column, at, time, spectrum: The part of `field` to render, as in `FieldSelection`.
        map: A file with the map from `shape` to `onto`. By default the shapes are matched.
        base: The index of the first vertex in `map`, 0 or 1.
        run, refine, trusted: As for `match`.
        up: The axis that points up. Inferred by default.
        out: The PNG to write. Defaults to a window or, without a display, to a new view.png.
        store: The store that contains `dataset`.
        **scale_options: `scale`, `units`, `max_vertices` and `intrinsics`, as for `ingest`.

    Returns:
        The path of the image, or None if a window was shown.

    Raises:
        UsageError: If an argument is invalid or does not apply.
        ShapeError: If a shape, `map` or a `field` file cannot be read.
    """
    selection = FieldSelection(array, column, at, time, spectrum)
    if out is not None and Path(out).suffix.lower() != ".png":
        raise UsageError(f"`out` is {out}; the image name must end in .png")
    if not 0 < time < math.inf:
        raise UsageError(f"`time` is {time}; expected a positive, finite number")
    if field is None and selection != FieldSelection():
        raise UsageError("`array`, `column`, `at`, `time` and `spectrum` select part of a `field`; name one")
    if onto is not None and (field is not None or (map is not None and run is not None)):
        raise UsageError("two shapes render a match: give at most one of `map` and `run`, and no `field`")
    if onto is None and (map is not None or run is not None):
        raise UsageError("`map` and `run` render a match, so they need two shapes")
    sources = [shape] if onto is None else [shape, onto]
    check_outputs({"out": (out, IMAGE)}, [*sources, map, field, scale_options.get("intrinsics")])
    if dataset is not None:
        head = open_store(store).dataset(dataset)
        sources = [head[str(item)] if isinstance(item, str | os.PathLike) else item for item in sources]
    loaded = [load_shape(item, **scale_options) for item in sources]
    if onto is None:
        panels = [_make_shape_panel(loaded[0], field, selection, up)]
    else:
        source, target = loaded
        if map is None:
            from ..learning.match import match

            vertex_map = match(sources[0], sources[1], run, refine=refine, trusted=trusted, **scale_options)
        else:
            source_count, target_count = (len(item.shape.vertices) for item in loaded)
            with prefix_errors(str(map)):
                vertex_map = read_map(Path(map), source.name, source_count, target.name, target_count, base)
        titles = [_get_title(target), f"{_get_title(source)}\nin the colours of its matches"]
        panels = make_transfer_panels(target.shape, [(source.shape, vertex_map)], titles, up)
    if out is None and show_window(panels):
        return None
    candidates = (Path("view.png" if index == 1 else f"view-{index}.png") for index in count(1))
    path = next(name for name in candidates if not os.path.lexists(name)) if out is None else Path(out)
    save_png(path, panels)
    return path


def _get_title(loaded: LoadedShape) -> str:
    return loaded.name if loaded.record else Path(loaded.name).name


def _is_file_name(field: str) -> bool:
    """A custom operator's kind, `module.Class`, looks like a file name. A built-in kind has no dot."""
    path = Path(field)
    is_file = os.path.isfile(path) and field not in load_registry()  # noqa: PTH113
    return is_file or path.suffix in _TABLE_EXTENSIONS or len(Path(field.partition(":")[0]).parts) > 1


def _make_shape_panel(
    loaded: LoadedShape, field: str | Path | Spec[Any] | None, selection: FieldSelection, up: str | None
) -> Panel:
    title, shape, record = _get_title(loaded), loaded.shape, loaded.record
    points = to_camera_frame([shape], up)[0]
    if field is None:
        return make_plain_panel(title, shape, points)
    if isinstance(field, os.PathLike) or (isinstance(field, str) and _is_file_name(field)):
        values = Field(read_vertex_values(field, len(points)))
        return make_field_panel(f"{title}: {Path(field).name}", shape, points, values, selection)
    spec = parse_spec(field)
    with prefix_errors(loaded.name):
        # The stored result is preferred, because its parameters were fitted on the dataset.
        result = record[spec] if record is not None and spec in record else loaded.operators[spec]
    return make_field_panel(f"{title}: {spec.kind}", shape, points, result, selection)
