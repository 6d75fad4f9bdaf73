"""Array types and vector operations that all operators share."""

from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
# A scipy.sparse.csr_array; SciPy ships no type information.
type Sparse = Any


def compute_dots(a: Array, b: Array) -> Array:
    """Return the inner products of `a` and `b` along the last axis."""
    return cast(Array, np.einsum("...i,...i->...", a, b))


def compute_norms(vectors: Array) -> Array:
    """Return the Euclidean norms along the last axis."""
    return np.asarray(np.sqrt(compute_dots(vectors, vectors)))


def normalize_vectors(vectors: Array) -> Array:
    """Scale `vectors` to unit norm along the last axis. Zero vectors stay zero."""
    norms = compute_norms(vectors)[..., None]
    return cast(Array, vectors / np.where(norms > 0, norms, 1))


def sum_by(group_indices: Array, values: Array, group_count: int) -> Array:
    """Sum the rows of `values` by group (a scatter-add).

    Args:
        group_indices: (n,) the group of each row, in [0, group_count).
        values: (n, ...) real values.
        group_count: The number of groups.

    Returns:
        (group_count, ...) float64 sums; zero for an empty group.
    """
    columns = values.reshape(len(group_indices), int(np.prod(values.shape[1:]))).T
    sums = np.stack([np.bincount(group_indices, column, group_count) for column in columns], axis=1)
    return sums.reshape(group_count, *values.shape[1:])
