"""Nearest-neighbour search among the shapes of a dataset."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ...errors import UsageError
from ...io.loading import ShapeLike, load_shape
from ...io.sources.files import prefix_errors
from ...match.metrics.retrieval import SPECTRUM_LENGTH, compute_shape_dna
from ...ops.core.arrays import Array, compute_norms
from ...ops.operators.spectral.eigenbasis import Eigenbasis
from ...progress import Progress, skip_progress
from ...store.dataset import Dataset
from ...store.splits import get_split_names
from ...store.store import StoreLike, open_store
from .eval import load_run_and_dataset

if TYPE_CHECKING:
    from ..runs import RunLike


class SearchHit(NamedTuple):
    """A shape's `name`, the Euclidean `distance` of its embedding from the query's, and its class."""

    name: str
    distance: float
    category: str | None


def search(
    shape: ShapeLike,
    run: "RunLike | None" = None,
    dataset: str | None = None,
    *,
    top: int = 10,
    split: str = "all",
    store: StoreLike = None,
    device: str | None = None,
    trusted: bool = False,
    progress: Progress = skip_progress,
    **scale_options: Any,
) -> list[SearchHit]:
    """Return the shapes of a dataset that are nearest to a query shape, nearest first.

    Args:
        shape: The query: a path, a `Shape` or a record.
        run: Compares shapes by the covariance of this run's features. None compares their spectra.
        dataset: "NAME[@REF]". Defaults to the run's dataset or, without a run, the only one in the store.
        top: The maximum number of results.
        split: The split to search, or "all".
        store: The store that contains the dataset.
        device: The torch device for the run.
        trusted: Whether the run may import the user-defined modules that it names.
        progress: Called after each shape whose embedding is computed.
        **scale_options: `scale`, `units`, `max_vertices` and `intrinsics`, for the query.

    Raises:
        UsageError: If `top` is less than 1, or `dataset` is None and has no default.
        ShapeError: If the query cannot be read or described.
    """
    if top < 1:
        raise UsageError(f"`top` is {top}; expected at least 1")
    if run is None:
        data, query = _open_dataset(dataset, store), _compute_shape_dna(shape, **scale_options)
        records = [data[name] for name in get_split_names(data, split)]
        embeddings = np.empty((len(records), len(query)))
        for row, record in enumerate(records):
            embeddings[row] = _compute_shape_dna(record)
            progress("searching", row + 1, len(records))
    else:
        from ...train.runs.embeddings import load_embeddings

        model, data = load_run_and_dataset(run, dataset, store, "retrieval", device=device, trusted=trusted)
        query = np.asarray(model.described(shape, **scale_options).summary)
        records = [data[name] for name in get_split_names(data, split)]
        embeddings = load_embeddings(model, records, progress)
    distances = compute_norms(embeddings - query)
    rows = np.argsort(distances, kind="stable")[:top]
    return [SearchHit(records[row].name, float(distances[row]), records[row].entry.category) for row in rows]


def _open_dataset(name: str | None, store: StoreLike) -> Dataset:
    """Open the dataset `name` or, if that is None, the only dataset in the store."""
    store = open_store(store)
    names = [name] if name else list(store.list_datasets())
    if len(names) != 1:
        raise UsageError(f"`dataset` is required, because the store has {', '.join(names) or 'no datasets'}")
    return store.dataset(names[0])


def _compute_shape_dna(source: ShapeLike, **scale_options: Any) -> Array:
    loaded = load_shape(source, **scale_options)
    is_stored = loaded.record is not None and not loaded.record.entry.find_missing([Eigenbasis()])
    spec = Eigenbasis() if is_stored else Eigenbasis(k=SPECTRUM_LENGTH)
    with prefix_errors(loaded.name):
        return compute_shape_dna(loaded.operators.cleaned(spec))
