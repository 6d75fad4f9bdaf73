"""Shell completion. A parameter's metavar selects its candidates; any other string completes as a path."""

import pkgutil
import re
import threading
from contextlib import suppress

import click
from click.shell_completion import CompletionItem

from ..errors import EngineError

_STORE_TIMEOUT_SECONDS = 3
# The candidates by metavar. A string is the import path of a registry, which is imported on demand.
_CANDIDATES: dict[str, str | tuple[str, ...]] = {
    "SPEC": "ops.core.registry:load_registry",
    "OPERATOR": "ops.core.registry:load_registry",
    "MODEL": "train.config.presets:PRESETS",
    "TASK": "train.config.presets:TASKS",
    "KIND": "ingest.derive.registry:DERIVATIONS",
    "METHOD": "match.refinement.registry:REFINEMENTS",
    "NAME": (),
    "BRANCH": (),
    "SPLIT": ("train", "val", "test", "all"),
}


def add_completion(command: click.Command) -> None:
    """Enable completion for every string parameter of `command`."""
    for parameter in command.params:
        if parameter.type is click.STRING:
            parameter.type = _CompletedString()


class _CompletedString(click.types.StringParamType):
    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        candidates = _list_candidates(param.metavar or "", ctx.params.get("store"), incomplete)
        if candidates is None:
            return [CompletionItem(incomplete, type="file")]
        return [CompletionItem(name) for name in candidates if name.startswith(incomplete)]


def _list_candidates(metavar: str, store_url: str | None, incomplete: str) -> list[str] | None:
    """Return the values that `metavar` represents, or None if it is a path."""
    if "|" in metavar:
        return [word for word in metavar.split("|") if word.islower()]
    for word in re.findall(r"\w+", metavar):
        if word == "DATASET":
            return _list_datasets(store_url, incomplete)
        if isinstance(source := _CANDIDATES.get(word), str):
            registry = pkgutil.resolve_name(f"shape_engine.{source}")
            return list(registry() if callable(registry) else registry)
        if source is not None:
            return list(source)
    return None


def _list_datasets(store_url: str | None, incomplete: str) -> list[str]:
    """Return the dataset names or, after an @, the branches and tags of that dataset."""
    from ..store.store import open_store

    names: list[str] = []

    def read_names() -> None:
        name, at, _ = incomplete.partition("@")
        with suppress(EngineError, OSError):
            store = open_store(store_url)
            names.extend([f"{name}@{ref}" for ref in store.list_refs(name)] if at else store.list_datasets())

    # An unresponsive server is retried for minutes, and the prompt must not block for that long.
    thread = threading.Thread(target=read_names, daemon=True)
    thread.start()
    thread.join(_STORE_TIMEOUT_SECONDS)
    return names
