"""The entry point. It registers every click command that is defined below `cli/commands`."""

import gc
import pkgutil
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

import click

from ..errors import EngineError, UsageError
from ..store.command_line import record_command_line
from . import commands
from .decorators import format_examples
from .flags import rewrite_parameters
from .interruption import INTERRUPTED_EXIT_CODE, InterruptHandler
from .options import debug_option

# In the order in which a new user needs them.
HELP_SECTIONS = {
    "Prepare data": ("demo", "ingest", "compute", "derive", "export"),
    "Learn and match": ("train", "eval", "match", "describe", "search"),
    "Inspect": ("report", "view", "ls", "show", "ops", "models"),
    "Version and share": ("log", "diff", "tag", "branch", "merge", "rm", "copy", "verify", "gc"),
}


class _EngineGroup(click.Group):
    """Converts an exception to a message and an exit code: 2 for a usage error, and otherwise 1."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            with (handler := InterruptHandler()).install():
                return super().__call__(*args, obj=handler, **kwargs)
        finally:
            # On exit, collecting torch's objects takes half a second. Triton would report them as leaks.
            if "triton" not in sys.modules:
                gc.freeze()

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in HELP_SECTIONS.items():
            rows = [(f"{name:8}", self.commands[name].get_short_help_str(200)) for name in names]
            with formatter.section(title):
                formatter.write_dl(rows)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["arguments"] = list(map(str, args))
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        handler = ctx.ensure_object(InterruptHandler)
        try:
            with record_command_line(ctx.meta["arguments"]):
                return super().invoke(ctx)
        except (click.ClickException, click.Abort, click.exceptions.Exit, BrokenPipeError):
            raise
        except (Exception, KeyboardInterrupt) as error:
            if handler.received or isinstance(error, KeyboardInterrupt):
                handler.print_hint()
                ctx.exit(INTERRUPTED_EXIT_CODE)
            if ctx.meta.get("debug"):
                raise
            message = f"{type(error).__name__}: {error} (--debug shows the traceback)"
            if isinstance(error, EngineError | OSError):
                message = rewrite_parameters(str(error), ctx)
            failure = click.ClickException(message)
            failure.exit_code = 2 if isinstance(error, UsageError) else 1  # type: ignore[misc]
            raise failure from error


@click.group(
    "engine",
    cls=_EngineGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog=format_examples("engine demo", "engine ingest meshes/ --dataset mine", "engine train --help"),
)
@click.version_option(package_name="shape-engine")
@debug_option
@click.pass_context
def main(ctx: click.Context) -> None:
    """The data engine for deep learning on 3D shapes."""
    # Deferred, so that `engine --help` does not import logging.
    from .logs import show_warnings

    ctx.obj.command = ctx.invoked_subcommand
    show_warnings(ctx)
    # Appended, so that --op my_module.MySpec is importable and no local file can shadow a library.
    sys.path.append(str(Path.cwd()))


for _module in pkgutil.walk_packages(commands.__path__, f"{commands.__name__}."):
    for _command in vars(import_module(_module.name)).values():
        if isinstance(_command, click.Command):
            main.add_command(_command)
