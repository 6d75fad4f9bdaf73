"""The forest's split functions: wave kernel signatures with random parameters."""

import numpy as np

from ....ops.core.arrays import Array
from ....ops.operators.descriptors.signatures import ZERO_EIGENVALUE, compute_signature

_MIN_ENERGY, _MIN_WIDTH, _MAX_WIDTH = 4.0, 0.1, 1.0


def sample_wave_parameters(count: int, max_eigenpairs: int, seed: int) -> Array:
    """Sample the parameters of wave kernel signatures.

    Args:
        count: Number of signatures.
        max_eigenpairs: Size of the eigenbasis. Each signature uses between a quarter of it and all of it.
        seed: Seed of the random generator.

    Returns:
        (count, 3) float32: log e for an energy e in 1 / unit^2, the width sigma in log energy, and the number
        of eigenpairs k.
    """
    rng, min_eigenpairs = np.random.default_rng(seed), min(max(max_eigenpairs // 4, 2), max_eigenpairs)
    eigenpair_counts = rng.integers(min_eigenpairs, max_eigenpairs, count, endpoint=True)
    # By Weyl's law, eigenvalue k is about 4 pi k.
    log_energies = rng.uniform(np.log(_MIN_ENERGY), np.log(4 * np.pi * eigenpair_counts))
    widths = np.exp(rng.uniform(np.log(_MIN_WIDTH), np.log(_MAX_WIDTH), count))
    return np.column_stack([log_energies, widths, eigenpair_counts]).astype(np.float32)


def compute_wave_signatures(parameters: Array, values: Array, vectors: Array, unit: float) -> Array:
    """Compute the sum over the first k eigenpairs of exp(-(log e - log lambda)^2 / (2 sigma^2)) phi(x)^2.

    The bands are not normalized, so away from its boundary a partial shape has about the complete shape's
    values. Zero eigenvalues are skipped.

    Args:
        parameters: (count, 3), from `sample_wave_parameters`.
        values: (eigenpairs,) eigenvalues.
        vectors: (n, eigenpairs) eigenvectors.
        unit: The shape's characteristic length, which makes the result dimensionless.

    Returns:
        (n, count).
    """
    log_energies, widths, eigenpair_counts = parameters.T

    def evaluate_filters(values: Array) -> Array:
        log_values = np.log(np.maximum(values, ZERO_EIGENVALUE))[:, None]
        mask = (np.arange(len(values))[:, None] < eigenpair_counts) & (values > ZERO_EIGENVALUE)[:, None]
        return np.asarray(mask * np.exp(-((log_energies - log_values) ** 2) / (2 * widths**2)))

    return compute_signature(values, vectors, unit, evaluate_filters)
