"""Computing the descriptors of a shape."""

from pathlib import Path
from typing import Any

from ...io.loading import ShapeLike
from ...io.outputs import check_outputs
from ...io.writers.vertex_arrays import DESCRIPTORS, write_descriptors
from ...ops.core.arrays import Array
from ..runs import RunLike, load_run


def describe(
    shape: ShapeLike,
    run: RunLike,
    *,
    out: str | Path | None = None,
    device: str | None = None,
    trusted: bool = False,
    **scale_options: Any,
) -> Array:
    """Return a run's (n, d) descriptors of a shape, with a row for each vertex of the file.

    Args:
        shape: A path, a `Shape` or a record.
        run, device, trusted: As for `load_run`.
        out: A file to write the descriptors to, in NumPy's .npy format.
        **scale_options: `scale`, `units`, `max_vertices` and `intrinsics`, as for `ingest`.

    Raises:
        UsageError: If `out` is a directory, an input or a file of another type.
        ShapeError: If the shape cannot be read or described.
    """
    check_outputs({"out": (out, DESCRIPTORS)}, [shape, scale_options.get("intrinsics")])
    descriptors = load_run(run, device=device, trusted=trusted).describe(shape, **scale_options)
    if out is not None:
        write_descriptors(Path(out), descriptors)
    return descriptors
