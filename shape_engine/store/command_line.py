"""The command line that commits record. `sys.argv` may be a host program's, and contain its secrets."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

# A shell can expand a glob into megabytes of file names.
_MAX_LENGTH = 2000
# Not a ContextVar, because any thread of the command may commit.
_running_commands: list[str] = []


@contextmanager
def record_command_line(arguments: Sequence[str]) -> Iterator[None]:
    """Store `engine ARGUMENTS` in the commits that this process creates during the block."""
    command = shlex.join(["engine", *arguments])
    if len(command) > _MAX_LENGTH:
        command = f"{command[: _MAX_LENGTH // 2]} ... {command[-_MAX_LENGTH // 2 :]}"
    _running_commands.append(command)
    try:
        yield
    finally:
        _running_commands.remove(command)


def get_command_line() -> str:
    """Return the running `engine` command, or "" if the caller uses the Python API."""
    return next(reversed(_running_commands), "")
