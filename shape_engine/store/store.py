"""Opening a store, and resolving `NAME[@REF]` to a dataset."""

import json
import os
import re
import secrets
from pathlib import Path

from ..errors import NotFoundError, UsageError, suggest
from .backends.base import Backend
from .backends.disk import Disk
from .dataset import Dataset
from .errors import CorruptionError, StoreError
from .layout import DIRECTORIES, FORMAT_VERSION, ROOT_FILE, encode_json, is_temporary_name
from .refs import MAIN, Ref, split_ref
from .repository import Repository

type StoreLike = Repository | str | os.PathLike[str] | None


class Store(Repository):
    """Versioned datasets that share content-addressed objects. Create one with `open_store`."""

    def dataset(self, name: str) -> Dataset:
        """Return a dataset, pinned to the commit that `name` currently resolves to.

        Args:
            name: `NAME` for its main branch, or `NAME@REF`, where REF is a branch, a tag, or at least four
                digits of a commit's hash.

        Raises:
            NotFoundError: If the dataset or the ref does not exist, or the commit has expired.
            UsageError: If the name is invalid or the hash prefix is ambiguous.
        """
        name, ref = split_ref(name)
        ref = MAIN if ref is None else ref
        if commit := Ref(self.backend, name, "branch", ref).read_commit():
            return Dataset(self, name, commit, ref)
        if commit := Ref(self.backend, name, "tag", ref).read_commit() or self._find_commit(name, ref):
            return Dataset(self, name, commit)
        hint = suggest(ref, self.list_refs(self.require_dataset(name)))
        raise NotFoundError(f"the dataset {name} has no branch, tag or commit {ref!r}. {hint}")

    def _find_commit(self, dataset: str, prefix: str) -> str | None:
        if not re.fullmatch("[0-9a-f]{4,64}", prefix):
            return None
        matches = [
            digest
            for digest in self.backend.list_children(f"commits/{prefix[:2]}")
            if digest.startswith(prefix)
            # The commits of a dataset that was copied under a new name still have the old name.
            if self.history.get_commit(digest).dataset == dataset
            or digest in self.history.get_ancestry(*self.list_refs(dataset).values())
        ]
        if len(matches) > 1:
            raise UsageError(f"{dataset}@{prefix} matches {len(matches)} commits; use more of the hash")
        for digest in matches:
            self.require_unexpired(dataset, digest)
        return matches[0] if matches else None


def open_store(url: StoreLike = None, *, create: bool = False) -> Store:
    """Open a store.

    Args:
        url: A directory, `s3://bucket/path` or an open store. Defaults to $ENGINE_STORE, else
            `./shapes.store`.
        create: Create the store if it does not exist.

    Raises:
        NotFoundError: If there is no store at `url` and `create` is False.
        StoreError: If the store has a newer format, or a new store's directory contains other files.
        UsageError: If `url` has an unsupported scheme.
    """
    if isinstance(url, Repository):
        return url if isinstance(url, Store) else Store(url.backend, url.identity)
    backend = _create_backend(os.fspath(url or os.environ.get("ENGINE_STORE") or "shapes.store"))
    if create and backend.stat(ROOT_FILE) is None:
        _initialize_store(backend)
    if (content := backend.read(ROOT_FILE)) is None:
        raise NotFoundError(f"there is no store at {backend.url}. Set `store`, or run `engine ingest`")
    try:
        record = json.loads(content)
        if record["format"] > FORMAT_VERSION:
            raise StoreError(
                f"the store {backend.url} has format {record['format']}; this release reads up to "
                f"format {FORMAT_VERSION}, so upgrade shape-engine"
            )
        return Store(backend, record["identity"])
    except (ValueError, KeyError, TypeError):
        raise CorruptionError(f"{backend.url}/{ROOT_FILE} is corrupt, or is another program's") from None


def _create_backend(url: str) -> Backend:
    scheme, separator, location = url.partition("://")
    if not separator or scheme == "file":
        return Disk(Path(location or url).expanduser().resolve())
    if scheme.lower() == "s3":
        from .backends.s3 import S3

        return S3(location)
    raise UsageError(f"{url} is not a store address; expected a directory or s3://bucket/path")


def _initialize_store(backend: Backend) -> None:
    if (foreign_path := _find_foreign_path(backend)) is None:
        backend.initialize()
        backend.create(ROOT_FILE, encode_json({"format": FORMAT_VERSION, "identity": secrets.token_hex(16)}))
    # Another process may have created the store meanwhile, and written to it.
    elif backend.stat(ROOT_FILE) is None:
        raise StoreError(
            f"{backend.url} is not a store and contains other files, such as {foreign_path}; "
            "expected a new or empty directory"
        )


def _find_foreign_path(backend: Backend) -> str | None:
    """Return a path that a concurrent or interrupted `_initialize_store` cannot have made, or None."""
    for name in backend.list_children(""):
        if name in DIRECTORIES:
            for child in backend.list_children(name):
                if name != "staging" or not is_temporary_name(child):
                    return f"{name}/{child}"
        elif name != "lost+found":
            return name
    return None
