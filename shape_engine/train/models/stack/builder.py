"""Construction of a stack's stages from its parsed notation, with a check that adjacent layers match."""

import math
from dataclasses import dataclass
from typing import Any

from torch import nn

from ....errors import UsageError
from ...config.architecture import Specs
from ...config.notation import LAYER_TYPES, Layer, Layers, ResidualBlock
from ...layers.anisotropic_filter import AnisotropicFilter
from ...layers.chebyshev import ChebyshevConvolution
from ...layers.geodesic import AngularMaxPooling, GeodesicConvolution
from ...layers.mixture import MixtureConvolution
from ...layers.patch_convolution import PatchConvolution
from ...layers.pooling import Pooling
from ...layers.spectral import SpectralConvolution, SplineConvolution
from ...layers.windowed import LearnedWindowConvolution, WindowedConvolution
from .stages import ChartStage, MatrixStage, PatchStage, PointwiseStage, SequentialStage, SpectralStage, Stage

_ACTIVATIONS = {"ReLU": nn.ReLU, "GELU": nn.GELU}


@dataclass
class StackBuilder:
    """Builds stages in order, while tracking the shape of the features that the next layer receives.

    Attributes:
        specs: The operators by role.
        channels: Current channels per point, and per angle if there is an angular axis.
        angle_count: Current size of the angular axis, or None if there is none.
        default_channels: Output channels of a layer that is written without a width.
        kernel_count: Gaussians of MC.
        order: Polynomials of Cheb.
        spline_count: B-splines of Spline and LWFT.
        frequency_count: Modulating eigenfunctions of WFT and LWFT.
        window_fraction: Window width of WFT and LWFT, as a fraction of the largest eigenvalue.
        level: Current level of the hierarchy; 0 is the vertices.
    """

    specs: Specs
    channels: int
    angle_count: int | None
    default_channels: int
    kernel_count: int
    order: int
    spline_count: int
    frequency_count: int
    window_fraction: float
    level: int = 0

    def build_stack(self, layers: Layers) -> SequentialStage:
        """Build all of `layers`. Afterwards, `channels` is the stack's number of outputs.

        Raises:
            UsageError: A layer cannot take the preceding layer's output, or the final output is not one
                vector per vertex.
        """
        sized = (item for item in layers if not isinstance(item, Layer) or LAYER_TYPES[item.name].has_width)
        if isinstance(next(sized, None), ResidualBlock):
            raise UsageError("layers: a block precedes any width; expected a width first, as in FC64 + [...]")
        stack = SequentialStage(self._build_stages(layers), residual=False)
        if self.level:
            raise UsageError(f"layers: the output is at level {self.level}; expected an Unpool for each Pool")
        if self.angle_count:
            raise UsageError("layers: the output has an angular axis; expected AMP or SC after GC or ASF")
        return stack

    def _build_stages(self, layers: Layers) -> list[Stage]:
        stages: list[Stage] = []
        for layer in layers:
            if isinstance(layer, ResidualBlock):
                stages += [self._build_block(layer.layers) for _ in range(layer.repeat_count)]
            else:
                stages.append(self._build_stage(layer))
        return stages

    def _build_block(self, layers: Layers) -> SequentialStage:
        expected = self._describe_features()
        block = SequentialStage(self._build_stages(layers), residual=True)
        if (actual := self._describe_features()) != expected:
            raise UsageError(f"layers: a block outputs {actual}; expected {expected}, as in its input")
        return block

    def _describe_features(self) -> str:
        angles = f" for each of {self.angle_count} angles" if self.angle_count else ""
        return f"{self.channels} channels{angles} at level {self.level}"

    def _build_stage(self, layer: Layer) -> Stage:
        name = layer.name
        if self.angle_count and (LAYER_TYPES[name].role or name == "FC"):
            raise UsageError(f"layers: the input of {name} has an angular axis; expected AMP or SC before it")
        if LAYER_TYPES[name].has_width:
            in_channels, self.channels = self.channels, int(layer.argument or self.default_channels)
            return self._build_weighted_stage(name, in_channels, self.channels)
        match name:
            case "AMP" | "SC":
                return self._build_angular_reduction(name)
            case "Pool" | "Unpool":
                return self._build_pooling(name)
            case "LN":
                return PointwiseStage(nn.LayerNorm(self.channels))
            case "DO":
                return PointwiseStage(nn.Dropout(layer.argument or 0))
        return PointwiseStage(_ACTIVATIONS[name]())

    def _build_weighted_stage(self, name: str, in_channels: int, out_channels: int) -> Stage:
        role, channels = LAYER_TYPES[name].role, (in_channels, out_channels)
        if role is None:
            if name == "ASF" and not self.angle_count:
                raise UsageError(
                    "layers: the input of ASF has no angular axis; expected ASF as the first layer, on a "
                    "single input such as anisotropic-geometry-vectors"
                )
            return PointwiseStage((AnisotropicFilter if name == "ASF" else nn.Linear)(*channels))
        spec: Any = self.specs[role]
        if role == "basis":
            return SpectralStage(self._build_spectral_layer(name, channels, spec.k), self.level)
        if self.level:
            raise UsageError(f"layers: {name} is at level {self.level}; expected 0, so put Unpool before it")
        match name:
            case "MC":
                return ChartStage(MixtureConvolution(*channels, self.kernel_count))
            case "Cheb":
                return MatrixStage(ChebyshevConvolution(*channels, self.order), role)
            case "GC":
                self.angle_count = spec.rays
                return PatchStage(GeodesicConvolution(*channels, spec.rings, spec.rays), role)
        bin_count = spec.times * spec.angles if name == "AC" else spec.size**2
        return PatchStage(PatchConvolution(*channels, bin_count), role)

    def _build_spectral_layer(self, name: str, channels: tuple[int, int], eigenpair_count: int) -> nn.Module:
        # Weyl's estimate, at unit area.
        max_eigenvalue = 4 * math.pi * eigenpair_count
        window = self.frequency_count, self.window_fraction * max_eigenvalue
        match name:
            case "Spectral":
                return SpectralConvolution(*channels, eigenpair_count)
            case "Spline":
                return SplineConvolution(*channels, self.spline_count, max_eigenvalue)
            case "WFT":
                return WindowedConvolution(*channels, *window)
        return LearnedWindowConvolution(*channels, *window, self.spline_count, max_eigenvalue)

    def _build_angular_reduction(self, name: str) -> Stage:
        angle_count, self.angle_count = self.angle_count, None
        if name == "SC":
            self.channels *= angle_count or 1
            return PointwiseStage(nn.Flatten())
        if not angle_count:
            raise UsageError("layers: the input of AMP has no angular axis; expected one from GC or ASF")
        return PointwiseStage(AngularMaxPooling())

    def _build_pooling(self, name: str) -> Stage:
        hierarchy: Any = self.specs["hierarchy"]
        self.level += 1 if name == "Pool" else -1
        if self.level < 0:
            raise UsageError("layers: Unpool is at level 0; expected a Pool before it")
        if self.level > hierarchy.levels:
            raise UsageError(
                f"layers: Pool reaches level {self.level}; expected at most {hierarchy.levels}. "
                f'Set [operators] hierarchy = "hierarchy:levels={self.level}"'
            )
        matrix_name = f"down{self.level}" if name == "Pool" else f"up{self.level + 1}"
        return MatrixStage(Pooling(), f"hierarchy.{matrix_name}")
