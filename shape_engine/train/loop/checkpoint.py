"""The state of an unfinished run, and its form in a checkpoint."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

from ..config.settings import Settings
from ..tasks.base import Task
from .optimizer import MuonAdam

# The checkpoint's names and order, which are part of the run format.
_MOMENT_KEYS = {"exp_avg": "optimiser.first", "exp_avg_sq": "optimiser.second"}
_PROGRESS_TYPES = {
    "step": int,
    "seconds": float,
    "data_wait_seconds": float,
    "log_bytes": int,
    "validation_count": int,
    "best_step": int,
    "best_score": float,
}


@dataclass
class TrainingProgress:
    """Counters of a run. `best_score` is the lowest validation score, reached at `best_step`."""

    step: int = 0
    seconds: float = 0.0
    data_wait_seconds: float = 0.0
    log_bytes: int = 0
    validation_count: int = 0
    best_step: int = 0
    best_score: float = math.inf

    def get_fraction(self, settings: Settings) -> float:
        """Return the completed fraction of the run: of its steps or of its minutes, whichever is larger."""
        by_steps = self.step / settings.steps if settings.steps else 0
        return min(1.0, max(by_steps, self.seconds / (60 * settings.minutes) if settings.minutes else 0))


@dataclass
class TrainState:
    """Everything that the remaining steps depend on, and the best weights so far."""

    task: Task
    optimizer: MuonAdam
    progress: TrainingProgress = field(default_factory=TrainingProgress)
    best_weights: dict[str, Tensor] = field(default_factory=dict)

    def record_validation(self, score: float) -> None:
        """Keep the current weights if `score` is the lowest so far."""
        if score <= self.progress.best_score:
            self.progress.best_score, self.progress.best_step = score, self.progress.step
            self.best_weights = {name: tensor.clone() for name, tensor in self.task.state_dict().items()}

    def to_tensors(self) -> dict[str, Tensor]:
        """Return the checkpoint's tensors by name."""
        counters = [getattr(self.progress, name) for name in _PROGRESS_TYPES]
        return {
            **{f"task.{name}": tensor for name, tensor in self.task.state_dict().items()},
            **self._get_moments(),
            **{f"best.{name}": tensor for name, tensor in self.best_weights.items()},
            "position": torch.tensor(counters, dtype=torch.float64),
        }

    def load_tensors(self, tensors: Mapping[str, Tensor]) -> None:
        """The inverse of `to_tensors`. The task's and the optimizer's tensors keep their addresses."""
        self.task.load_state_dict(_select_prefix(tensors, "task."))
        for name, moment in self._get_moments().items():
            moment.copy_(tensors[name])
        self.best_weights = _select_prefix(tensors, "best.")
        counters = zip(_PROGRESS_TYPES.items(), tensors["position"].tolist(), strict=True)
        self.progress = TrainingProgress(**{name: convert(value) for (name, convert), value in counters})
        self.optimizer.step_count.fill_(self.progress.step)

    def _get_moments(self) -> dict[str, Tensor]:
        return {
            f"{_MOMENT_KEYS[moment_name]}.{name}": moment
            for name, parameter in self.task.named_parameters()
            for moment_name, moment in self.optimizer.state.get(parameter, {}).items()
        }


def _select_prefix(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
