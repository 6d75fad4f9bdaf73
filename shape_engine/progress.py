"""How long jobs say how far they are."""

from typing import Protocol


class Progress(Protocol):
    """Called when a stage starts and after each of its items."""

    def __call__(self, stage: str, done: int, total: int, note: str = "") -> None: ...


def skip_progress(stage: str, done: int, total: int, note: str = "") -> None:
    """The default: report nothing."""
