"""Correspondence by a random forest (Rodolà et al. 2014)."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch

from ....errors import EngineError, UsageError
from ....ops.core.arrays import Array, Sparse
from ....ops.operators.spectral.eigenbasis import Eigenbasis
from ....progress import Progress
from ...config.architecture import Specs, get_input_kinds
from ..features import concatenate_features
from ..network import Classifier, Example, Inputs
from .induction import grow_forest
from .split_functions import compute_wave_signatures, sample_wave_parameters
from .trees import Trees

# The buffers that store the fields of `Trees`, in the same order.
_TREE_BUFFERS = {
    "roots": torch.int32,
    "next_nodes": torch.int32,
    "columns": torch.int32,
    "thresholds": torch.float32,
    "leaf_starts": torch.int64,
    "labels": torch.int32,
    "shares": torch.float32,
}
_MAX_LABELS_PER_VERTEX = 64


class Forest(Classifier):
    """Classifies each vertex independently, by random wave kernel signatures and any further inputs.

    Args:
        specs: The operators by role. `basis` must be an eigenbasis.
        channels: Number of further input channels, which may be 0.
        trees: Number of trees.
        depth: Maximum depth of a tree.
        functions: Number of signatures, with random energies, widths and numbers of eigenpairs.
        pool: Candidate splits that each node scores.
        smallest_leaf: Minimum number of samples in a leaf.
        samples: Maximum number of labelled vertices to fit. A larger training set is subsampled uniformly.

    Raises:
        UsageError: `basis` is another kind of operator.
    """

    waves: torch.Tensor
    label_count: torch.Tensor

    def __init__(
        self,
        specs: Specs,
        channels: int,
        *,
        trees: int = 32,
        depth: int = 16,
        functions: int = 256,
        pool: int = 32,
        smallest_leaf: int = 3,
        samples: int = 400_000,
    ) -> None:
        super().__init__()
        if not isinstance(basis := specs["basis"], Eigenbasis):
            raise UsageError(f"operators: basis of the forest is {basis.kind}; expected eigenbasis")
        self.outputs, self._max_samples = 0, samples
        self._eigenpair_count, self._column_count = basis.k, functions + channels
        self._fit_trees = partial(
            grow_forest, tree_count=trees, max_depth=depth, candidate_count=pool, min_leaf_size=smallest_leaf
        )
        self.register_buffer("waves", torch.zeros(functions, 3))
        self.register_buffer("label_count", torch.tensor(0))
        for name, dtype in _TREE_BUFFERS.items():
            self.register_buffer(name, torch.zeros(0, dtype=dtype))

    @classmethod
    def inputs(cls, results: Mapping[str, Any]) -> Inputs:
        """Return the eigenbasis as `values`, `vectors` and `unit`, and any further inputs as `features`."""
        basis = results["basis"]
        arrays = {"values": basis.values, "vectors": basis.vectors, "unit": np.array(basis.unit)}
        if get_input_kinds(results):
            arrays["features"] = concatenate_features(results, logarithms=False)
        return {name: torch.from_numpy(array) for name, array in arrays.items()}

    def fit(self, examples: Iterable[Example], label_count: int, seed: int, progress: Progress) -> None:
        """Fit the trees, and store them in buffers.

        Args:
            examples: The training shapes, which are iterated once.
            label_count: Size of the label space.
            seed: Determines the signatures, the subsample and the splits.
            progress: Called after each tree.

        Raises:
            UsageError: No example has a labelled vertex.
        """
        self.waves = torch.from_numpy(sample_wave_parameters(len(self.waves), self._eigenpair_count, seed))
        self.label_count = torch.tensor(label_count)
        samples = self._sample_vertices(examples, np.random.default_rng([seed, 1]))
        trees = self._fit_trees(*samples, seed=seed, thread_count=torch.get_num_threads(), progress=progress)
        for name, array in zip(_TREE_BUFFERS, trees, strict=True):
            setattr(self, name, torch.from_numpy(array))

    def predict_labels(self, inputs: Inputs) -> Sparse:
        """Predict the labels of one shape.

        Args:
            inputs: The shape's tensors, from `Forest.inputs`.

        Returns:
            CSR (n, label_count) with each vertex's 64 largest probabilities.

        Raises:
            UsageError: The forest is not fitted, or `inputs` has another number of channels.
        """
        if not (label_count := int(self.label_count)):
            raise UsageError("the forest is not fitted. Run: engine train --model forest")
        trees = Trees(*(getattr(self, name).numpy(force=True) for name in _TREE_BUFFERS))
        return trees.predict(self._compute_features(inputs), label_count, _MAX_LABELS_PER_VERTEX)

    def _compute_features(self, inputs: Inputs, rows: Array | slice = slice(None)) -> Array:
        arrays = {name: tensor.numpy(force=True) for name, tensor in inputs.items()}
        basis = arrays["values"], arrays["vectors"][rows], float(arrays["unit"])
        features = compute_wave_signatures(self.waves.numpy(force=True), *basis)
        if "features" in arrays:
            features = np.hstack([features, arrays["features"][rows]], dtype=np.float32)
        if features.shape[1] != self._column_count:
            raise UsageError(f"inputs gives {features.shape[1]} features; expected {self._column_count}")
        return features

    def _sample_vertices(self, examples: Iterable[Example], rng: np.random.Generator) -> tuple[Array, Array]:
        """Return features and labels of a reservoir sample of the labelled vertices (Vitter 1985)."""
        capacity, vertex_count = self._max_samples, 0
        features, labels = np.empty((capacity, self._column_count), np.float32), np.empty(capacity, np.int32)
        for inputs, ground_truth in examples:
            indices = vertex_count + np.arange(len(ground_truth.labels))
            slots = np.where(indices < capacity, indices, rng.integers(indices + 1))
            is_kept, vertex_count = slots < capacity, vertex_count + len(indices)
            features[slots[is_kept]] = self._compute_features(inputs, ground_truth.vertices[is_kept])
            labels[slots[is_kept]] = ground_truth.labels[is_kept]
        if not vertex_count:
            raise UsageError("the forest's training examples have 0 labelled vertices; expected at least 1")
        return features[:vertex_count], labels[:vertex_count]

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        """Resize the buffers to the saved trees. Traversal checks no bounds, so they are validated first."""
        saved = {name: state_dict.get(prefix + name, torch.empty(0)) for name in _TREE_BUFFERS}
        label_count = state_dict.get(prefix + "label_count", torch.empty(0))
        if label_count.shape or any(tensor.dtype != _TREE_BUFFERS[name] for name, tensor in saved.items()):
            raise EngineError("the forest's weights are corrupt: a buffer is missing or has the wrong dtype")
        trees = Trees(*(tensor.numpy(force=True) for tensor in saved.values()))
        trees.validate(self._column_count, int(label_count))
        for name, tensor in saved.items():
            setattr(self, name, torch.empty_like(tensor))
        super()._load_from_state_dict(state_dict, prefix, *args)
