"""Describing the operators."""

import inspect
from dataclasses import MISSING, dataclass, fields
from typing import Any, Literal, get_args, get_origin, get_type_hints

from ...ops.core.parameters import resolve_alias
from ...ops.core.registry import load_registry, parse_spec
from ...ops.core.spec import Spec


@dataclass(frozen=True)
class ParameterInfo:
    """An operator parameter. A `default` of None means unset. `choices` is empty unless it is a Literal."""

    name: str
    default: Any
    meaning: str
    choices: tuple[str, ...]


@dataclass(frozen=True)
class OperatorInfo:
    """An operator.

    Attributes:
        needs: The kinds of its dependencies.
        fields: The field names of its result.
        result: The docstring of its result class.
    """

    kind: str
    version: int
    summary: str
    description: str
    parameters: list[ParameterInfo]
    needs: list[str]
    fields: list[str]
    result: str


def ops(*kinds: str | Spec[Any]) -> list[OperatorInfo]:
    """Describe the named operators, or all built-in ones. A user-defined one is named `module.Class`.

    Raises:
        UsageError: If a name is not an operator.
    """
    return [_describe_operator(parse_spec(kind)) for kind in kinds or load_registry()]


def _describe_operator(spec: Spec[Any]) -> OperatorInfo:
    annotations = {name: resolve_alias(hint) for name, hint in get_type_hints(type(spec)).items()}
    parameters = [
        ParameterInfo(
            item.name,
            None if item.default is MISSING else item.default,
            item.metadata.get("meaning", ""),
            get_args(annotations[item.name]) if get_origin(annotations[item.name]) is Literal else (),
        )
        for item in sorted(fields(spec), key=lambda item: item.kw_only is True)
    ]
    summary, _, description = (inspect.getdoc(spec) or "").partition("\n\n")
    return OperatorInfo(
        spec.kind,
        spec.version,
        " ".join(summary.split()),
        description,
        parameters,
        [dependency.kind for dependency in spec.needs()],
        [item.name for item in fields(spec.result)],
        inspect.getdoc(spec.result) or "",
    )
