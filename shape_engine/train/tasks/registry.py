"""Task classes by name. The task `name` is the class `NameTask` in the module `name` of this package."""

from importlib import import_module

from ...errors import UsageError, suggest
from ..config.presets import TASKS
from .base import Task


def get_task_class(name: str) -> type[Task]:
    """Return the class of a task in `TASKS`, or raise UsageError."""
    if name not in TASKS:
        raise UsageError(f"unknown task {name!r}. {suggest(name, TASKS)}")
    task_class: type[Task] = getattr(import_module(f".{name}", __package__), f"{name.capitalize()}Task")
    return task_class
