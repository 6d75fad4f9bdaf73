"""Correspondence as classification of each vertex (Boscaini 2017, section 8.1)."""

from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor, nn

from ...errors import UsageError
from ...store.splits import iter_train_val_entries
from ..config.settings import Settings
from ..data.batch import ShapeBatch
from ..data.points import PointSampler
from ..data.shape_set import ShapeSet
from ..data.streams import Labelled, LabelStream
from ..losses.classification import compute_label_losses, label_loss, split_rows
from ..models.batched import BatchedNetwork
from ..models.network import Classifier, Inputs, Network
from .base import BatchLoss, Task

_TOP_K = 16


class CorrespondenceTask(Task):
    """A softmax over the labels of a reference shape."""

    stream_class = LabelStream

    def __init__(self, network: Network, settings: Settings, label_count: int) -> None:
        super().__init__(network, settings, label_count)
        if not isinstance(network, Classifier):
            self.head = nn.Linear(network.outputs, label_count)

    @classmethod
    def check_shapes(cls, shapes: ShapeSet, settings: Settings) -> None:
        shapes.get_only_label_space()
        # The copies of an unlabelled shape would form a second label space.
        for source in shapes.sources if settings.augment else ():
            if not all(entry.truth for entry in iter_train_val_entries(source.dataset)):
                raise UsageError(
                    f"`augment` with correspondence needs labels on every shape of {source.dataset.name}"
                )

    @classmethod
    def find_label_space(cls, shapes: ShapeSet) -> str:
        return shapes.get_only_label_space()[0]

    def forward(self, sample: Labelled) -> Tensor:
        features = self.network(sample.inputs, sample.rows)
        return label_loss(features, self.head.weight, self.head.bias, sample.labels)

    def compute_batch_loss(
        self, network: BatchedNetwork, shapes: ShapeBatch, points: PointSampler
    ) -> BatchLoss:
        rows, labels, mask = points.sample_labels(shapes)
        features, mask = network.compute_point_features(shapes, rows, mask)
        mean, losses = compute_label_losses(features, self.head.weight, self.head.bias, labels, mask)
        return BatchLoss(mean, losses, mask.any(dim=1))

    def predict(self, inputs: Inputs) -> dict[str, Any]:
        if isinstance(self.network, Classifier):
            return {"labels": self.network.predict_labels(inputs)}
        features, label_count = self.network(inputs, None), self.head.out_features
        k = min(_TOP_K, label_count)
        blocks = [
            self.head(features[rows]).softmax(dim=1).topk(k)
            for rows in split_rows(len(features), label_count)
        ]
        probabilities, labels = (torch.cat(side).cpu().numpy().ravel() for side in zip(*blocks, strict=True))
        indptr = np.arange(len(features) + 1) * k
        soft_labels = csr_array((probabilities, labels, indptr), shape=(len(features), label_count))
        return {"descriptors": features.cpu().numpy(), "labels": soft_labels}
