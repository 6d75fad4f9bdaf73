"""Declaration, conversion, validation and formatting of spec parameters, driven by their annotations."""

import math
from collections.abc import Container
from dataclasses import Field, field, fields
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, TypeAliasType, TypeVar, Union, get_args, get_origin, get_type_hints

from ...errors import UsageError, suggest
from .arrays import Sparse

_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_get_type_hints = cache(get_type_hints)


def parameter[T](
    default: T,
    meaning: str,
    *,
    above: float | None = None,
    at_least: float | None = None,
    at_most: float | None = None,
) -> T:
    """Declare a dataclass field of a spec. The bounds of a tuple apply to each of its items.

    Args:
        default: The default value.
        meaning: One line of help.
        above: The exclusive lower bound.
        at_least: The inclusive lower bound.
        at_most: The inclusive upper bound.
    """
    metadata = {"meaning": meaning, "above": above, "at_least": at_least, "at_most": at_most}
    return field(default=default, metadata=metadata)


def convert_fields(instance: Any, skipped: Container[str] = ()) -> None:
    """Convert each field of a frozen dataclass to its annotated type, in place.

    Args:
        instance: The dataclass. Its values may be strings from a spec string or the command line.
        skipped: The names of fields to leave unchanged.

    Raises:
        UsageError: If a value cannot be converted, or is out of its bounds.
    """
    annotations = _get_type_hints(instance.__class__)
    for item in fields(instance):
        if item.name not in skipped:
            value = _convert_value(getattr(instance, item.name), annotations[item.name], item)
            object.__setattr__(instance, item.name, value)


def resolve_alias(annotation: Any) -> Any:
    """Return the type that an alias from a `type` statement refers to, or else `annotation` itself."""
    return resolve_alias(annotation.__value__) if isinstance(annotation, TypeAliasType) else annotation


def format_value(value: Any) -> str:
    """Return the shortest string that `convert_fields` converts back to `value`."""
    if isinstance(value, tuple):
        return ",".join(map(format_value, value))
    if isinstance(value, bool):
        return str(value).lower()
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)


def is_nullable_field(cls: type, name: str) -> bool:
    """Return whether the annotation of the field `name` of the dataclass `cls` allows None."""
    try:
        return _is_nullable_type(_get_type_hints(cls)[name])
    except (NameError, AttributeError, TypeError):
        # The annotations are valid only for type checkers, so None cannot be ruled out.
        return True


def _is_nullable_type(annotation: Any) -> bool:
    origin = get_origin(annotation) or annotation
    if isinstance(origin, TypeAliasType):
        # `Sparse` is an alias of `Any` only because SciPy has no type information.
        return origin is not Sparse and _is_nullable_type(origin.__value__)
    if origin in (Union, UnionType, Literal):
        return any(map(_is_nullable_type, get_args(annotation)))
    return origin in (None, NoneType, Any, object) or isinstance(origin, TypeVar)


def _convert_value(value: Any, annotation: Any, declaration: Field[Any]) -> Any:
    name, annotation = declaration.name, resolve_alias(annotation)
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        (value_type,) = (argument for argument in arguments if argument is not NoneType)
        return None if value is None else _convert_value(value, value_type, declaration)
    if origin is tuple:
        if isinstance(value, str):
            value = value.split(",") if value else ()
        items = value if hasattr(value, "__len__") else (value,)
        if not len(items) and declaration.default != ():
            raise UsageError(f"{name} is empty; expected at least one value")
        return tuple(_convert_value(item, arguments[0], declaration) for item in items)
    if origin is Literal:
        if value not in arguments:
            raise UsageError(f"{name} cannot be {value!r}. {suggest(str(value), arguments)}")
        return value
    if annotation is bool:
        if str(value).lower() not in _BOOLEANS:
            raise UsageError(f"{name} must be true or false, not {value!r}")
        return _BOOLEANS[str(value).lower()]
    if annotation in (int, float):
        return annotation(_parse_number(value, annotation is int, declaration))
    if annotation is str and not set(str(value)) & set(",="):
        return str(value)
    raise UsageError(f"{name} must be a number, bool, string without ',' or '=', or tuple, not {value!r}")


def _parse_number(value: Any, is_integer: bool, declaration: Field[Any]) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = math.nan
    name = declaration.name
    if not math.isfinite(number) or (is_integer and not number.is_integer()):
        raise UsageError(f"{name} must be {'an integer' if is_integer else 'a number'}, not {value!r}")
    for bound, compare in ("above", number.__gt__), ("at_least", number.__ge__), ("at_most", number.__le__):
        if (limit := declaration.metadata.get(bound)) is not None and not compare(limit):
            raise UsageError(f"{name} must be {bound.replace('_', ' ')} {limit}, not {value}")
    return number
