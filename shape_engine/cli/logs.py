"""Showing the package's warnings on stderr."""

import logging
import sys

import click

from ..text import escape_control_characters
from .flags import rewrite_parameters


class _WarningHandler(logging.Handler):
    def __init__(self, context: click.Context) -> None:
        super().__init__(logging.WARNING)
        self._context = context

    def emit(self, record: logging.LogRecord) -> None:
        lines = rewrite_parameters(record.getMessage(), self._context).splitlines()
        text = "\n".join(map(escape_control_characters, lines))
        # A progress bar replaces sys.stderr with a proxy that prints above the bar. click.echo would
        # bypass that proxy, and logging.StreamHandler would keep the original stream.
        print(f"{record.levelname.capitalize()}: {text}", file=sys.stderr, flush=True)


def show_warnings(context: click.Context) -> None:
    """Print the package's log records of level WARNING and above, until `context` is closed."""
    logger, handler = logging.getLogger("shape_engine"), _WarningHandler(context)
    logger.addHandler(handler)
    context.call_on_close(lambda: logger.removeHandler(handler))
