"""Shape retrieval with a global descriptor (Boscaini 2017, section 7.3)."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ...evaluation.options import EvaluationOptions
from ...evaluation.predictor import Predictor
from ...evaluation.result import EvaluationResult
from ...evaluation.retrieval import can_evaluate_retrieval, evaluate_retrieval
from ...store.dataset import Dataset
from ..config.settings import Settings
from ..data.batch import ShapeBatch
from ..data.points import PointSampler
from ..data.reader import VERTEX_AREAS
from ..data.streams import Triplet, TripletStream
from ..layers.covariance import Covariance
from ..losses.contrastive import siamese_loss
from ..models.batched import BatchedNetwork
from ..models.network import Inputs, Network
from .base import BatchLoss, Task


class RetrievalTask(Task):
    """The covariance of the features, scaled to unit length, as an embedding of the whole shape."""

    stream_class = TripletStream
    requires_vertex_areas = True
    supports_refinement = False

    def __init__(self, network: Network, settings: Settings, label_count: int) -> None:
        super().__init__(network, settings, label_count)
        self.covariance = Covariance()

    def forward(self, sample: Triplet) -> Tensor:
        shapes = sample.anchor, sample.positive, sample.negative
        embeddings = [
            self._embed_shape(self.network(inputs, None), inputs[VERTEX_AREAS]) for inputs in shapes
        ]
        return self._compute_losses(torch.stack(embeddings))[0]

    def compute_batch_loss(
        self, network: BatchedNetwork, shapes: ShapeBatch, points: PointSampler
    ) -> BatchLoss:
        embeddings = self._embed_shape(network.compute_all_features(shapes), shapes.pad(VERTEX_AREAS))
        losses = self._compute_losses(embeddings)
        return BatchLoss(losses.mean(), losses, torch.ones_like(losses, dtype=torch.bool))

    def predict(self, inputs: Inputs) -> dict[str, Any]:
        features = self.network(inputs, None)
        embedding = self._embed_shape(features, inputs[VERTEX_AREAS])
        return {"descriptors": features.cpu().numpy(), "summary": embedding.cpu().numpy()}

    def can_evaluate(self, dataset: Dataset, split: str) -> bool:
        return can_evaluate_retrieval(dataset, split)

    def evaluate(
        self, predictor: Predictor, dataset: Dataset, options: EvaluationOptions
    ) -> EvaluationResult:
        return evaluate_retrieval(predictor, dataset, options)

    def _embed_shape(self, features: Tensor, vertex_areas: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            return functional.normalize(self.covariance(features.float(), vertex_areas).flatten(-2), dim=-1)

    def _compute_losses(self, embeddings: Tensor) -> Tensor:
        anchors, positives, negatives = embeddings.unflatten(0, (-1, 3)).split(1, dim=1)
        return siamese_loss(anchors, positives, negatives, self.settings.gamma, self.settings.margin)
