"""A training run's settings, and the TOML file that can contain them."""

import json
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

from ...errors import UsageError, suggest
from ...match.refinement.registry import REFINEMENTS
from ...ops.core.parameters import convert_fields, parameter
from ...ops.core.spec import Spec
from .architecture import Architecture, get_input_kinds
from .presets import TASKS, resolve_model_name

SETTINGS_FILE = "settings.json"
DEFAULT_STEPS = 2000
HOST_CACHE_MEGABYTES = 2048
DEFAULT_REUSE = 4
# These do not affect the weights, and a job that ran out of memory needs a smaller cache to resume.
MUTABLE_ON_RESUME = ("cache_megabytes", "tensorboard")


@dataclass(frozen=True)
class Settings:
    """The field names are the keys of a config file and of a run's settings.json.

    The defaults are those for a CPU; a new run on a GPU replaces some of them.

    Raises:
        UsageError: if a value has the wrong type, is out of range, or does not suit the model.
    """

    architecture: Architecture = field(default_factory=Architecture)
    task: str = parameter(TASKS[0], "what is learned")
    steps: int | None = parameter(None, "updates of the weights", at_least=1)
    minutes: float | None = parameter(None, "time to train for", above=0)
    seed: int = parameter(0, "determines the initial weights and every sample", at_least=0, at_most=2**32)
    batch: int = parameter(1, "samples in a step, on each rank", at_least=1, at_most=4096)
    augment: int = parameter(0, "mixed copies of each shape to learn from", at_least=0, at_most=1000)
    points: int = parameter(1024, "labelled points in a sample", at_least=2, at_most=65_536)
    loss: Literal["infonce", "siamese"] = parameter("infonce", "the loss on descriptors")
    temperature: float = parameter(1 / 30, "of InfoNCE", above=0)
    gamma: float = parameter(0.5, "the siamese loss's weight on negatives", at_least=0, at_most=1)
    margin: float = parameter(1.0, "the distance that the siamese loss pushes negatives to", above=0)
    learning_rate: float = parameter(6e-3, "at its peak", above=0)
    weight_decay: float = parameter(0.01, "of the weight matrices", at_least=0)
    validations: int = parameter(5, "how often the validation split is scored", at_least=1, at_most=10_000)
    refine: str = parameter("auto", "the run's default refinement; auto selects it on the validation split")
    mixed_precision: bool = parameter(True, "multiply in bfloat16 where the hardware can")
    cache_megabytes: int = parameter(HOST_CACHE_MEGABYTES, "for cached shapes", at_least=0)
    window: int | None = parameter(None, "shapes in a shuffle window", at_least=2)
    reuse: int = parameter(
        DEFAULT_REUSE, "samples that a window serves for each of its shapes", at_least=1, at_most=10**6
    )
    tensorboard: bool = parameter(False, "also log for TensorBoard")

    def __post_init__(self) -> None:
        convert_fields(self, skipped=["architecture"])
        if self.steps is None and self.minutes is None:
            object.__setattr__(self, "steps", DEFAULT_STEPS)
        for name, value, choices in (
            ("refinement", self.refine, ("auto", *REFINEMENTS)),
            ("task", self.task, TASKS),
        ):
            if value not in choices:
                raise UsageError(f"unknown {name} {value!r}. {suggest(value, choices)}")
        if self.task not in (tasks := self.architecture.preset.tasks):
            raise UsageError(
                f"the model {self.architecture.model} suits {' and '.join(tasks)}, not {self.task}"
            )

    @classmethod
    def from_values(cls, values: Mapping[str, Any]) -> "Settings":
        """Build settings from one flat mapping, as in a config file, on top of the model's preset."""
        architecture_names = [item.name for item in fields(Architecture)]
        known_names = architecture_names + [item.name for item in fields(cls)][1:]
        for name, value in values.items():
            if name not in known_names:
                raise UsageError(f"there is no setting {name!r}. {suggest(name, known_names)}")
            if name in ("network", "operators") and not isinstance(value, Mapping):
                raise UsageError(f"{name} must be a table: [{name}] on a line, followed by its values")
        others = dict(values)
        architecture_values = {name: others.pop(name) for name in architecture_names if name in values}
        if not isinstance(architecture_values.get("inputs", ()), list | tuple):
            architecture_values["inputs"] = (architecture_values["inputs"],)
        architecture = Architecture(**architecture_values)
        preset = architecture.preset
        task = values.get("task", preset.tasks[0])
        return cls(
            architecture, **{"task": task, **(preset.settings if task == preset.tasks[0] else {}), **others}
        )

    def to_values(self) -> dict[str, Any]:
        """The inverse of `from_values`."""
        values = vars(self.architecture) | vars(self)
        del values["architecture"]
        return values

    def find_conflicts(self, overrides: Mapping[str, Any]) -> list[str]:
        """Return the names of the `overrides` with which a run that has these settings cannot be resumed."""
        saved = self.to_values()
        if resolve_model_name(overrides.get("model", saved["model"])) != saved["model"]:
            return ["model"]
        requested = Settings.from_values({"model": saved["model"], "network": saved["network"], **overrides})
        agrees = {name: value == saved[name] for name, value in requested.to_values().items()}
        options = json.loads(json.dumps(requested.architecture.network, default=repr))
        agrees["network"] = saved["network"] | options == saved["network"]
        requested_specs, saved_specs = requested.architecture.get_specs(), self.architecture.get_specs()
        is_same = {
            role: _is_fitted_from(saved_specs.get(role), spec) for role, spec in requested_specs.items()
        }
        agrees["operators"] = all(is_same[role] for role in overrides.get("operators", ()))
        input_kinds = get_input_kinds(saved_specs)
        agrees["inputs"] = get_input_kinds(requested_specs) == input_kinds and all(
            map(is_same.get, input_kinds)
        )
        return [name for name in overrides if not agrees[name] and name not in MUTABLE_ON_RESUME]


def _is_fitted_from(saved: Spec[Any] | None, requested: Spec[Any]) -> bool:
    """Whether `saved` is `requested`, once the parameters that it leaves open are fitted."""
    if requested.fitted_on() is None or type(saved) is not type(requested):
        return saved == requested
    return all(value in (None, getattr(saved, name)) for name, value in vars(requested).items())


def read_overrides(config_path: str | Path | None, **options: Any) -> dict[str, Any]:
    """Return the values in a TOML file, if there is one, updated with the `options` that are set.

    Raises:
        UsageError: naming the file, if it is not valid.
    """
    options = {name: value for name, value in options.items() if value is not None and value != ()}
    if config_path is None:
        return options
    try:
        values = tomllib.loads(Path(config_path).read_text("utf-8-sig"))
        if options.keys() & {"steps", "minutes"}:
            values = {name: value for name, value in values.items() if name not in ("steps", "minutes")}
        Settings.from_values(values | options)
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, UsageError) as error:
        raise UsageError(f"{config_path}: {error}") from None
    return values | options
