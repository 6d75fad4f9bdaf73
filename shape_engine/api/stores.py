"""Opening a store."""

from ..store.store import Store, StoreLike, open_store


def open(url: StoreLike = None) -> Store:
    """Open an existing store.

    Args:
        url: A directory or `s3://bucket/path`. Defaults to $ENGINE_STORE, else ./shapes.store.

    Raises:
        EngineError: If there is no store at `url`.
    """
    return open_store(url)
