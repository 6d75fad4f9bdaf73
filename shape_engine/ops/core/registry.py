"""The registry of spec classes, and the parser of spec strings."""

import pkgutil
import re
import sys
from dataclasses import MISSING, fields
from functools import cache
from importlib import import_module
from typing import Any

from ...errors import UsageError, suggest
from .. import operators
from .spec import Spec


@cache
def load_registry() -> dict[str, type[Spec[Any]]]:
    """Return every built-in spec class by kind, by importing all modules below `ops.operators`."""
    registry = {}
    for module in pkgutil.walk_packages(operators.__path__, f"{operators.__name__}."):
        # Kernel modules define no specs, and import numba, which is slow.
        for value in () if module.name.endswith("_kernels") else vars(import_module(module.name)).values():
            if isinstance(value, type) and issubclass(value, Spec) and "." not in getattr(value, "kind", "."):
                registry[value.kind] = value
    return dict(sorted(registry.items()))


def parse_spec(spec: str | Spec[Any], *, trusted: bool = True) -> Spec[Any]:
    """Parse a spec string.

    Args:
        spec: `kind` or `kind:name=value,...`, where a list continues after commas, as in `alpha=10,50`. A
            kind that contains a dot is `module.Class`. A `Spec` is returned unchanged.
        trusted: Whether `module` may be imported. Pass False for a string from a store or a run, which can
            then name only modules that are already imported.

    Raises:
        UsageError: If the kind is unknown, or a parameter is unknown, repeated, missing or invalid.
    """
    if isinstance(spec, Spec):
        return spec
    if not isinstance(spec, str):
        raise UsageError(f"an operator must be a string such as 'hks' or a spec such as Hks(), not {spec!r}")
    kind, _, assignments = (part.strip() for part in spec.partition(":"))
    spec_class = _import_spec_class(kind, trusted) if "." in kind else _find_spec_class(kind)
    parameters = {item.name: item for item in fields(spec_class)}
    values: dict[str, str] = {}
    for assignment in filter(None, re.split(r",(?=[^,]*=)", assignments.rstrip(","))):
        name, equals, value = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise UsageError(f"{spec}: write parameters as name=value, not {assignment!r}")
        if name not in parameters:
            raise UsageError(f"{kind} has no parameter {name!r}. {suggest(name, parameters)}")
        if name in values:
            raise UsageError(f"{spec}: {name} is set twice")
        values[name] = value
    for name, item in parameters.items():
        if item.default is item.default_factory is MISSING and name not in values:
            raise UsageError(f"{kind} requires a value for {name}")
    return spec_class(**values)


def _find_spec_class(kind: str) -> type[Spec[Any]]:
    """Look up a built-in class, or else an imported user-defined class that sets `kind`."""
    registry = load_registry()
    classes = registry if kind in registry else {child.kind: child for child in _list_subclasses(Spec)}
    if kind not in classes:
        raise UsageError(f"unknown operator {kind!r}. {suggest(kind, registry)}")
    return classes[kind]


def _import_spec_class(kind: str, trusted: bool) -> type[Spec[Any]]:
    module, _, name = kind.rpartition(".")
    if not trusted and module not in sys.modules:
        raise UsageError(
            f"{kind} is a user-defined operator: import {module}, or name the operator in `ops`. "
            "If it comes from a run that you trust, pass `trusted=True`"
        )
    try:
        spec_class = getattr(import_module(module), name)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise UsageError(f"cannot import the operator {kind}: {error}. Is it on PYTHONPATH?") from error
    if not (isinstance(spec_class, type) and issubclass(spec_class, Spec)):
        raise UsageError(f"{kind} is not a subclass of shape_engine.ops.Spec")
    return spec_class


def _list_subclasses(base: type[Spec[Any]]) -> list[type[Spec[Any]]]:
    return [subclass for child in base.__subclasses__() for subclass in (child, *_list_subclasses(child))]
