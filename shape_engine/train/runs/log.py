"""A run's log: JSON lines, and TensorBoard's files on request."""

import json
from pathlib import Path
from typing import Any

from ...errors import UsageError

LOG_FILE = "log.jsonl"


class TrainingLog:
    """Opens the log at a checkpoint, dropping later lines, because those steps are about to be repeated.

    Args:
        byte_count, step: the log's size and the step at the checkpoint.
    """

    def __init__(self, directory: Path, byte_count: int, step: int, tensorboard: bool) -> None:
        self._writer = (
            import_summary_writer()(directory / "tensorboard", purge_step=step + 1) if tensorboard else None
        )
        self._file = (directory / LOG_FILE).open("ab", buffering=0)
        self._file.truncate(min(byte_count, self._file.tell()))

    def write_line(self, step: int, **values: float | str) -> int:
        """Append a line, and return the log's new size in bytes."""
        self._file.write(f"{json.dumps({'step': step, **values})}\n".encode())
        for name, value in values.items():
            if self._writer and not isinstance(value, str):
                self._writer.add_scalar(name, value, step)
        return self._file.tell()

    def close(self) -> None:
        self._file.close()
        if self._writer:
            self._writer.close()


def import_summary_writer() -> Any:
    """Return TensorBoard's writer class, or raise UsageError with the install command."""
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError:
        raise UsageError("logging for TensorBoard needs it installed: pip install tensorboard") from None
    return SummaryWriter


def read_log(directory: Path) -> list[dict[str, Any]]:
    """Return the lines of a run's log; none if it has no log."""
    path = directory / LOG_FILE
    return [json.loads(line) for line in path.read_bytes().splitlines()] if path.exists() else []
