"""Decorators that define a command and its dataset argument."""

import functools
from collections.abc import Callable
from typing import Any

import click

from .completion import add_completion
from .options import debug_option, json_option, store_option

type Callback = Callable[..., None]


def format_examples(*lines: str) -> str:
    """Return an epilog that click does not rewrap, so that each line can be pasted."""
    return f"\b\nExample{'s' * (len(lines) > 1)}:\n" + "\n".join(f"  {line}" for line in lines)


def make_command(*examples: str, **attributes: Any) -> Callable[[Callback], click.Command]:
    """Return a decorator like `click.command` that adds completion, --store, --json and --debug.

    The callback receives `store` and `as_json`. A command may declare its own --store.

    Args:
        *examples: The command lines that end the help.
        **attributes: Passed to `click.command`.
    """

    def wrap_callback(callback: Callback) -> click.Command:
        command: click.Command = click.command(epilog=format_examples(*examples), **attributes)(callback)
        if all(parameter.name != "store" for parameter in command.params):
            store_option(command)
        add_completion(debug_option(json_option(command)))
        return command

    return wrap_callback


def add_dataset_argument(
    usage: str, extra: str | None = None, *, variadic: bool = False, required: bool = True
) -> Callable[[Callback], Callback]:
    """Return a decorator that accepts `dataset` either as the first argument or as --dataset.

    Args:
        usage: The metavar of all the arguments.
        extra: The parameter name of an optional argument after the dataset, if there is one.
        variadic: Whether `extra` is a list of any length instead of a string or None.
        required: Whether it is a usage error to omit the dataset.
    """

    def wrap_callback(callback: Callback) -> Callback:
        @click.argument("words", nargs=-1, metavar=usage)
        @click.option("--dataset", metavar="DATASET[@REF]", help="The dataset, if not the first argument.")
        @functools.wraps(callback)
        def parse_words(words: tuple[str, ...], dataset: str | None, **arguments: Any) -> None:
            remaining = iter(words)
            dataset = next(remaining, None) if dataset is None else dataset
            if dataset is None and required:
                raise click.UsageError("Name a dataset.")
            if extra:
                arguments[extra] = list(remaining) if variadic else next(remaining, None)
            if (unexpected := next(remaining, None)) is not None:
                raise click.UsageError(f"Got an unexpected extra argument ({unexpected}).")
            callback(dataset=dataset, **arguments)

        return parse_words

    return wrap_callback
