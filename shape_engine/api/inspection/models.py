"""Describing the model presets."""

from dataclasses import dataclass
from typing import Any

from ...train.config.architecture import Architecture
from ...train.config.presets import DEFAULT_MODEL, PRESETS


@dataclass(frozen=True)
class ModelInfo:
    """A model preset.

    Attributes:
        tasks: The supported tasks, with the default first.
        inputs: The spec strings of the input features.
        operators: The spec strings of the other operators, by input name.
        options: The network options that the preset sets, by task.
        settings: The training settings that the preset sets.
    """

    name: str
    summary: str
    is_default: bool
    tasks: list[str]
    inputs: list[str]
    operators: dict[str, str]
    options: dict[str, dict[str, Any]]
    settings: dict[str, Any]


def models(*names: str) -> list[ModelInfo]:
    """Describe the named models, or all of them.

    Raises:
        UsageError: If a name is not a model.
    """
    return [_describe_model(Architecture(name)) for name in names or PRESETS]


def _describe_model(architecture: Architecture) -> ModelInfo:
    preset = architecture.preset
    return ModelInfo(
        architecture.model,
        preset.summary,
        architecture.model == DEFAULT_MODEL,
        list(preset.tasks),
        list(preset.inputs),
        dict(architecture.get_default_operators()),
        {task: preset.get_options(task) for task in preset.tasks},
        dict(preset.settings),
    )
