"""A cache of a retrieval run's shape embeddings in its directory, which makes later searches fast."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from zipfile import BadZipFile

import numpy as np

from ...evaluation.retrieval import compute_embeddings
from ...ops.core.arrays import Array
from ...progress import Progress
from ...store.dataset import Record
from .run import Run


def load_embeddings(run: Run, records: Sequence[Record], progress: Progress) -> Array:
    """Return (records, d), from the cache or else computed, and cached if the directory is writable."""
    # A packaged run has no store, and its directory is part of the install.
    if run.directory is None or run.config.store is None:
        return compute_embeddings(run, records, progress)
    key = hashlib.sha256(json.dumps([(record.dataset.commit, record.name) for record in records]).encode())
    for tensor in run.task.state_dict().values():
        key.update(tensor.cpu().numpy().tobytes())
    path = run.directory / "search" / f"{key.hexdigest()}.npz"
    # The archive's checksum detects a corrupt file.
    with suppress(OSError, ValueError, KeyError, EOFError, BadZipFile), np.load(path) as saved:
        return np.asarray(saved["summaries"])
    embeddings = compute_embeddings(run, records, progress)
    with suppress(OSError):
        path.parent.mkdir(exist_ok=True)
        np.savez(path, summaries=embeddings)
    return embeddings
