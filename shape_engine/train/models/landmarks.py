"""The default model: anisotropic heat diffusion, with learned landmarks and axes."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ..data.batch import ShapeBatch
from ..data.hashing import RANDOM_LIMIT, Purpose, generate_integers
from ..layers.heat import HeatDiffusion, HeatFilter, make_heat_filters
from ..layers.landmarks import LandmarkFrames, PointGeometry
from ..layers.standardisation import Standardisation
from .batched import BatchedNetwork, select_rows
from .cells import CELL_INPUTS, count_quadrature_points, pack_cells, select_quadrature_points
from .features import concatenate_features
from .network import Inputs
from .spectra import dequantize_vectors, pad_spectra, to_spectra_inputs
from .tensors import to_tensor

# Landmarks are dropped for this fraction of complete training shapes, so that unseen poses do not mislead.
_LANDMARK_DROPOUT = 0.2
_MIN_COMPLETE_AREA = 0.9


class Quadrature(NamedTuple):
    """n points on each of b shapes, of which the first m represent the surface in integrals.

    Attributes:
        values: (b, s, k) eigenvalues.
        analysis: (b, s k, m), the eigenfunctions' integrals over the areas.
        synthesis: (b, n, s k), the eigenfunctions at the points.
        landmark_mask: (b, 1, 1), whether a shape uses its landmarks; None if all do.
    """

    geometry: PointGeometry
    values: Tensor
    analysis: Tensor
    synthesis: Tensor
    landmark_mask: Tensor | None


class LandmarkBlock(nn.Module):
    """x + out((pointwise + diffusion + landmark frames) * silu(gate)), each of the normalized x."""

    def __init__(self, width: int, hidden_width: int, operator_count: int, landmark_count: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.diffusion = HeatDiffusion(width, hidden_width, operator_count)
        self.frames = LandmarkFrames(width, hidden_width, landmark_count) if landmark_count else None
        self.pointwise = nn.Linear(width, hidden_width)
        self.gate = nn.Linear(width, hidden_width)
        self.out = nn.Linear(hidden_width, width)

    def forward(self, x: Tensor, points: Quadrature, heat_filter: HeatFilter) -> Tensor:
        """Map x (b n, width) to the same size. `heat_filter` is that of this block's `diffusion`."""
        normed, size = self.norm(x).to(points.synthesis.dtype), (*points.synthesis.shape[:2], -1)
        integrated = normed.view(size)[:, : points.analysis.shape[2]]
        coefficients = heat_filter.filter_coefficients(points.analysis.bmm(integrated))
        weight, bias = (
            torch.cat([self.pointwise.weight, self.gate.weight]),
            torch.cat([self.pointwise.bias, self.gate.bias]),
        )
        pointwise, gate = functional.linear(normed, weight, bias).view(size).chunk(2, dim=2)
        hidden = pointwise.baddbmm(points.synthesis, coefficients)
        if self.frames is not None:
            frames, mask = (
                self.frames.compute_features(integrated, points.geometry).view(size),
                points.landmark_mask,
            )
            hidden = hidden + (frames if mask is None else frames * mask)
        updated: Tensor = x + self.out((hidden * functional.silu(gate)).flatten(0, 1))
        return updated


class LandmarkNetwork(BatchedNetwork):
    """Residual blocks of `HeatDiffusion`, with `LandmarkFrames` in every second one.

    Args:
        width, hidden: the channels between and inside the blocks.
        landmarks: the number of landmarks in a block that has them.
        normalised: whether the output features have unit length.
    """

    per_shape_inputs = ("values", "scales", *CELL_INPUTS)

    def __init__(
        self,
        specs: Mapping[str, Any],
        channels: int,
        *,
        width: int = 96,
        hidden: int = 128,
        blocks: int = 6,
        landmarks: int = 16,
        outputs: int = 64,
        normalised: bool = True,
    ) -> None:
        super().__init__()
        self.outputs, self.normalised = outputs, normalised
        self._eigenpair_count, self._cell_count = specs["spectra"].k, specs["cells"].count
        operator_count = len(specs["spectra"].alpha) * specs["spectra"].angles
        self.standardisation = Standardisation(channels)
        self.first = nn.Linear(channels, width)
        self.blocks = nn.ModuleList(
            LandmarkBlock(width, hidden, operator_count, landmarks * (index % 2)) for index in range(blocks)
        )
        self.norm = nn.LayerNorm(width)
        self.last = nn.Linear(width, outputs)

    @classmethod
    def inputs(cls, results: Mapping[str, Any]) -> Inputs:
        spectra, surface = results["spectra"], results["surface"]
        centre = np.einsum("n,nc->c", spectra.mass / spectra.mass.sum(), surface.vertices)
        arrays = {
            "features": concatenate_features(results),
            "positions": (surface.vertices - centre) / surface.unit,
            "normals": surface.normals,
            "cell": results["cells"].cell,
        }
        return to_spectra_inputs(spectra) | {name: to_tensor(array) for name, array in arrays.items()}

    def pack_inputs(self, inputs: Inputs) -> Inputs:
        padded = pad_spectra(inputs, self._eigenpair_count)
        return padded | pack_cells(padded, self._cell_count)

    def calibrate(self, samples: Sequence[Inputs]) -> None:
        # Channels with a tiny variance are scaled up too, since asinh compresses the resulting outliers.
        self.standardisation.calibrate([sample["features"] for sample in samples], min_variance_ratio=1e-6)

    def compute_features(
        self, inputs: Inputs, rows: Tensor | None, landmark_mask: Tensor | None = None
    ) -> Tensor:
        synthesis, mass = dequantize_vectors(inputs["vectors"], inputs["scales"]), inputs["mass"]
        analysis = (synthesis * mass.to(synthesis.dtype)[:, :, None]).mT
        geometry = PointGeometry.from_points(inputs["positions"], inputs["normals"], mass)
        points = Quadrature(geometry, inputs["values"], analysis, synthesis, landmark_mask)
        return self._apply_layers(inputs["features"], points, rows)

    def compute_point_features(self, shapes: ShapeBatch, rows: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        random_integers = generate_integers(shapes.keys, 1 + self._cell_count, Purpose.NETWORK)
        areas = shapes.pad("cell_areas")
        is_partial = areas.sum(dim=1) < _MIN_COMPLETE_AREA
        landmark_mask = (is_partial | (random_integers[:, 0] >= int(_LANDMARK_DROPOUT * RANDOM_LIMIT)))[
            :, None, None
        ]
        vertex_count = shapes.padded_lengths["mass"]
        if self.count_training_points(vertex_count, rows.shape[1]) == vertex_count:
            return self.compute_features(self._pad_inputs(shapes), rows, landmark_mask), mask

        vertices, slots, mask = select_quadrature_points(shapes, rows, mask, random_integers[:, 1:])
        synthesis = dequantize_vectors(shapes.gather("vectors", vertices), shapes.pad("scales"))
        analysis = shapes.pad("cell_integrals").to(synthesis.dtype).mT
        geometry = PointGeometry.from_points(
            shapes.gather("positions", vertices), shapes.gather("normals", vertices), areas
        )
        points = Quadrature(geometry, shapes.pad("values"), analysis, synthesis, landmark_mask)
        return self._apply_layers(shapes.gather("features", vertices), points, slots), mask

    def count_training_points(self, vertex_count: int, point_count: int) -> int:
        return min(vertex_count, count_quadrature_points(self._cell_count, point_count))

    def _apply_layers(self, features: Tensor, points: Quadrature, rows: Tensor | None) -> Tensor:
        x = self.first(self.standardisation(features.flatten(0, 1)).asinh())
        layers = [cast(HeatDiffusion, block.diffusion) for block in self.blocks]
        for block, heat_filter in zip(
            self.blocks, make_heat_filters(layers, points.values, x.dtype), strict=True
        ):
            x = block(x, points, heat_filter)
        y: Tensor = self.last(self.norm(select_rows(x.unflatten(0, features.shape[:2]), rows)))
        return functional.normalize(y.float(), dim=2) if self.normalised else y
