"""Restoring corrupt files from their intact parts, or from a backup store."""

from contextlib import suppress

from ..commit import History
from ..dataset import Dataset
from ..errors import CorruptionError
from ..manifest import Manifests, compress_node
from ..objects import matches_hash, read_object, write_object
from ..repository import Repository
from .copy import copy_unreferenced_commit
from .verification import PARENT_COMMIT, Corruption


def restore_corruption(store: Repository, corruption: Corruption, source: Repository) -> bool:
    """Rewrite a corrupt object, commit or manifest node, or transfer a missing parent commit.

    Args:
        store: The store to repair.
        corruption: A finding of `Verifier.run` on `store`.
        source: The store to read from. `store` itself suffices if only an object's Zarr metadata is corrupt.

    Returns:
        Whether `source` had an intact copy.
    """
    digest, commit = corruption.hash, corruption.commit
    if digest is None or commit is None:
        return False
    with suppress(CorruptionError):
        if corruption.shape is not None:
            entry = Dataset(store, corruption.dataset, commit)[corruption.shape].entry
            ref = entry.list_objects()[corruption.what]
            payload = read_object(source.backend, ref, use_cache=False)
            if not matches_hash(ref, payload):
                return False
            write_object(store.backend, ref, payload)
        elif corruption.what == PARENT_COMMIT:
            if not source.history.is_complete(digest):
                return False
            copy_unreferenced_commit(source, store, digest)
        elif digest == commit:
            record = History(source.backend, use_cache=False).get_commit(digest)
            store.backend.write_hashed("commits", {digest: record.encode()})
        else:
            node = Manifests(source.backend, use_cache=False).get_node(digest)
            store.backend.write_hashed("manifests", {digest: compress_node(node.encode())})
        return True
    return False
