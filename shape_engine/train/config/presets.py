"""The models by name, as plain data: ingest reads what they need without importing torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ...errors import UsageError, suggest

DEFAULT_MODEL = "landmarks"
STACK = "stack.network.Stack"
_FIXED = "fixed.FixedDescriptor"
TASKS = ("descriptor", "correspondence", "retrieval")
_LABELS_FIRST = tuple(dict.fromkeys(["correspondence", *TASKS]))

# What a stack's layers read, unless its preset or the user says otherwise.
LAYER_OPERATORS = {
    "basis": "eigenbasis:k=128",
    "hierarchy": "hierarchy:levels=2",
    "laplacian": "rescaled-laplacian:mass=degree",
    "geodesic": "geodesic-patches",
    "anisotropic": "anisotropic-patches",
    "charts": "charts:radius=0.1,neighbours=15",
    "pixels": "pixel-patches",
}


@dataclass(frozen=True)
class Preset:
    """A model by name.

    Attributes:
        network: its class in `train.models`, as `module.Class`.
        operators: the specs that it reads besides its inputs, by role. A stack's layers add what they need.
        tasks: those that it suits; the first is its default.
        settings: the training settings that differ from the defaults, for its first task.
        inputs: the specs of its per-vertex features.
        options: those that differ from the class's defaults. `task_options` override them, by task.
    """

    summary: str
    network: str
    operators: Mapping[str, str] = field(default_factory=dict)
    tasks: tuple[str, ...] = TASKS
    settings: Mapping[str, Any] = field(default_factory=dict)
    inputs: tuple[str, ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict)
    task_options: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    @property
    def is_trainable(self) -> bool:
        return self.network != _FIXED

    def get_options(self, task: str) -> dict[str, Any]:
        """Return the network's options for `task`."""
        return {**self.options, **self.task_options.get(task, {})}


def _make_stack_preset(
    summary: str,
    inputs: str,
    layers: str,
    *,
    hidden_width: int = 256,
    activation: str = " + ReLU",
    tasks: tuple[str, ...] = TASKS,
) -> Preset:
    """The last layer is 16 wide; 8 for retrieval; and `hidden_width` with `activation` before labels."""
    by_task: dict[str, dict[str, Any]] = {
        "correspondence": {"outputs": hidden_width, "layers": layers + activation},
        "retrieval": {"outputs": 8},
    }
    return Preset(summary, STACK, {}, tasks, {}, tuple(inputs.split()), {"layers": layers}, by_task)


def _make_fixed_preset(summary: str, kind: str) -> Preset:
    return Preset(f"{summary}; nothing to train", _FIXED, inputs=(kind,))


_VECTORS = "geometry-vectors"
_ONE_ALPHA = "anisotropic-geometry-vectors:alpha=50"
_THREE_ALPHAS = "anisotropic-geometry-vectors:alpha=1,25,50"
_ADD = ("SC + FC", "ASF256 + ReLU + SC + FC", "ASF256 + ReLU + ASF256 + ReLU + SC + FC512 + ReLU + FC")
_SCNN = "FC32 + ReLU + [{0}32 + ReLU] + [Pool + {0}32 + ReLU + [Pool + {0}32 + ReLU + Unpool] + Unpool] + FC"
_RESIDUAL = "FC64 + 5[LN + {}64 + GELU + FC64] + LN + FC"

_SPECTRA = "anisotropic-int8:alpha=10,angles=8,k=64"
_BY_TASK: dict[str, dict[str, Any]] = {
    "correspondence": {"outputs": 128, "normalised": False},
    "retrieval": {"outputs": 16},
}

PRESETS = {
    "landmarks": Preset(
        "Anisotropic heat diffusion, with landmarks and axes that it finds itself",
        "landmarks.LandmarkNetwork",
        {"spectra": _SPECTRA, "cells": "samples:count=512", "surface": "surface"},
        settings={"learning_rate": 3e-3},
        inputs=("hks", "wks", "relief"),
        task_options=_BY_TASK,
    ),
    "diffusion": Preset(
        "Residual blocks of anisotropic heat diffusion",
        "diffusion.DiffusionDescriptor",
        {"spectra": _SPECTRA},
        inputs=("hks", "wks"),
        task_options=_BY_TASK,
    ),
    "diffusionnet": Preset(
        "DiffusionNet: learned diffusion and gradient features",
        "diffusion_net.DiffusionNet",
        {"basis": "eigenbasis:k=128", "gradient": "gradient"},
        inputs=("hks",),
        task_options={"retrieval": {"outputs": 16}},
    ),
    "hks": _make_fixed_preset("The heat kernel signature", "hks"),
    "wks": _make_fixed_preset("The wave kernel signature", "wks"),
    "shot": _make_fixed_preset("Signatures of histograms of orientations", "shot"),
    "osd": _make_stack_preset(
        "Optimal spectral descriptors: one linear layer", _VECTORS, "FC", activation=""
    ),
    "fc1": _make_stack_preset("OSD with a rectifier", _VECTORS, "FC + ReLU", activation=""),
    "scnn": _make_stack_preset(
        "Spectral CNN with free multipliers and pooling", _VECTORS, _SCNN.format("Spectral")
    ),
    "scnn-spline": _make_stack_preset(
        "Spectral CNN with B-spline multipliers and pooling", _VECTORS, _SCNN.format("Spline")
    ),
    "chebnet": _make_stack_preset(
        "Chebyshev filters of the Laplacian", _VECTORS, "FC32 + ReLU + Cheb32 + ReLU + Cheb32 + ReLU + FC"
    ),
    "lscnn1": _make_stack_preset("Localised spectral CNN with a fixed window", _VECTORS, "FC16 + ReLU + WFT"),
    "lscnn2": _make_stack_preset(
        "Localised spectral CNN with learned windows", _VECTORS, "FC16 + ReLU + LWFT"
    ),
    "gcnn1": _make_stack_preset(
        "Geodesic CNN, one convolution", _VECTORS, "FC16 + ReLU + GC + AMP", hidden_width=64
    ),
    "gcnn2": _make_stack_preset(
        "Geodesic CNN, with a last dense layer", _VECTORS, "FC16 + ReLU + GC16 + AMP + ReLU + FC"
    ),
    "gcnn3": _make_stack_preset(
        "Geodesic CNN, three convolutions",
        _VECTORS,
        "FC16 + ReLU + GC32 + AMP + ReLU + GC64 + AMP + ReLU + GC128 + AMP + ReLU + FC",
        tasks=_LABELS_FIRST,
    ),
    "gcnn-retrieval": _make_stack_preset(
        "Geodesic CNN for whole shapes", "hks", "FC8 + ReLU + GC + AMP", tasks=("retrieval",)
    ),
    **{
        f"{prefix}add{number}": _make_stack_preset(
            f"Anisotropic diffusion descriptors, {alphas}, {depth}", inputs, layers
        )
        for prefix, alphas, inputs in (("", "one alpha", _ONE_ALPHA), ("m", "three alphas", _THREE_ALPHAS))
        for number, depth, layers in zip(
            (1, 2, 3), ("one layer", "two layers", "four layers"), _ADD, strict=True
        )
    },
    "madd4": _make_stack_preset(
        "Anisotropic diffusion descriptors, three alphas, for labels",
        _THREE_ALPHAS,
        "ASF512 + ReLU + ASF512 + ReLU + SC + FC2048 + ReLU + FC",
        hidden_width=2048,
        tasks=_LABELS_FIRST,
    ),
    "acnn": _make_stack_preset(
        "Anisotropic CNN",
        "shot",
        "FC64 + ReLU + AC64 + ReLU + AC128 + ReLU + AC256 + ReLU + FC1024 + ReLU + FC",
        hidden_width=512,
        tasks=_LABELS_FIRST,
    ),
    "acnn-partial": _make_stack_preset(
        "Anisotropic CNN for parts, with dropout",
        "shot",
        "AC32 + ReLU + FC1024 + ReLU + DO0.5 + FC",
        hidden_width=2048,
        activation=" + ReLU + DO0.5",
        tasks=_LABELS_FIRST,
    ),
    "monet": _make_stack_preset(
        "Mixture-model CNN: learned Gaussians on geodesic charts",
        "hks wks relief",
        _RESIDUAL.format("MC"),
        hidden_width=128,
        activation=" + GELU",
        tasks=_LABELS_FIRST,
    ),
    "depth-cnn": _make_stack_preset(
        "Euclidean CNN on a range map's pixels, as deep and wide as monet",
        "depth",
        _RESIDUAL.format("Conv"),
        hidden_width=128,
        activation=" + GELU",
        tasks=_LABELS_FIRST,
    ),
    "forest": Preset(
        "Random forest over wave kernel signatures",
        "forest.network.Forest",
        {"basis": "eigenbasis:k=128"},
        ("correspondence",),
    ),
    "stack": Preset(
        "Your own stack of layers, from a config file",
        STACK,
        inputs=("hks", "wks"),
        options={"layers": "FC"},
        task_options={"correspondence": {"outputs": 256}, "retrieval": {"outputs": 8}},
    ),
}


def make_custom_preset(name: str) -> Preset:
    """Return the preset of the custom network `module.Class`."""
    return Preset("Your own module", name, inputs=("hks", "wks"))


def resolve_model_name(name: str) -> str:
    """Return a preset's name, or `module.Class` for a custom network. Raise UsageError for any other."""
    parts = str(name).split(".")
    is_custom = len(parts) > 1 and all(part.isidentifier() for part in parts)
    if not is_custom and str(name) not in ("default", *PRESETS):
        raise UsageError(f"unknown model {name!r}. {suggest(str(name), ['default', *PRESETS])}")
    return DEFAULT_MODEL if name == "default" else name
