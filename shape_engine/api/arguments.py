"""Argument types and checks that several commands share."""

import os
from collections.abc import Iterable
from typing import Any

from ..ops.core.spec import Spec
from ..store.dataset import Dataset

type PathLike = str | os.PathLike[str]
type Ops = str | Spec[Any] | Iterable[str | Spec[Any]]
type Names = str | Iterable[str]


def to_list(value: Any) -> list[Any]:
    """Return a string, path or spec as a list of one item, and any other iterable as a list of its items."""
    return [value] if isinstance(value, str | os.PathLike | Spec) else list(value)


def list_splits(dataset: Dataset) -> list[str]:
    """Return the sorted names of the splits that have a shape in `dataset`."""
    return sorted(filter(None, set(dataset.get_splits().values())))
