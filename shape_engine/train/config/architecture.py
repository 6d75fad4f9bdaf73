"""The network that a run uses and the operators that it reads, as plain data that needs no torch."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ...errors import UsageError, suggest
from ...ops.core.registry import parse_spec
from ...ops.core.result import Field
from ...ops.core.spec import Spec
from .notation import get_operator_roles, parse_layers
from .presets import LAYER_OPERATORS, PRESETS, STACK, Preset, make_custom_preset, resolve_model_name

Specs = Mapping[str, Spec[Any]]

_INPUT_ROLE = re.compile(r"input(\d+)\.(.+)")


@dataclass(frozen=True)
class Architecture:
    """A preset or a custom network, with the user's overrides.

    A role is the name under which a network receives an operator, such as `basis` or `input1.hks`.

    Attributes:
        model: A preset's name, or `module.Class`.
        inputs: Spec strings of the per-vertex features. If empty, the preset's are used.
        network: Overrides of the network's keyword-only options.
        operators: Overrides of its other spec strings, by role.

    Raises:
        UsageError: `model` is unknown, or `operators` has a role that the preset does not read.
    """

    model: str = "default"
    inputs: tuple[str, ...] = ()
    network: Mapping[str, Any] = field(default_factory=dict)
    operators: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "model", resolve_model_name(self.model))
        inputs = [self.inputs] if isinstance(self.inputs, str | Spec) else self.inputs
        object.__setattr__(self, "inputs", tuple(map(str, inputs)))
        roles = self.get_default_operators()
        for role in self.operators:
            if role not in roles and not self.is_custom:
                hint = suggest(role, roles) if roles else "Its features are set by `inputs`."
                raise UsageError(f"operators: the model {self.model} reads no operator {role!r}. {hint}")

    @property
    def is_custom(self) -> bool:
        """Whether `model` names a user-defined class instead of a preset."""
        return self.model not in PRESETS

    @property
    def preset(self) -> Preset:
        """The preset that `model` names, or the defaults for a custom network."""
        return make_custom_preset(self.model) if self.is_custom else PRESETS[self.model]

    def get_specs(self, *, trusted: bool = True) -> dict[str, Spec[Any]]:
        """Parse the specs of all the operators that the model reads.

        Args:
            trusted: Whether a spec string may import a module. Pass False for those of a saved run.

        Returns:
            The specs by role. The inputs come first, with roles such as `input1.hks`.

        Raises:
            UsageError: A spec string is invalid, an input has no per-vertex values, or an operator is of
                another kind than its role's default. A quantized default also accepts its unquantized kind.
        """
        specs: dict[str, Spec[Any]] = {}
        for index, spec_string in enumerate(self.inputs or self.preset.inputs, 1):
            spec = parse_spec(spec_string, trusted=trusted)
            if not issubclass(spec.result, Field):
                raise UsageError(f"inputs has {spec.kind}; expected per-vertex values, such as hks or shot")
            specs[f"input{index}.{spec.kind}"] = spec
        defaults = self.get_default_operators()
        for role, spec_string in {**defaults, **self.operators}.items():
            spec = specs[role] = parse_spec(str(spec_string), trusted=trusted)
            default = parse_spec(defaults[role]) if role in defaults else spec
            accepted = tuple(type(item) for item in (default, default.get_unquantized_spec()) if item)
            if not isinstance(spec, accepted):
                kinds = " or ".join(spec_class.kind for spec_class in accepted)
                raise UsageError(f"operators: {role} of {self.model} is {spec.kind}; expected {kinds}")
        return specs

    def get_default_operators(self) -> Mapping[str, str]:
        """Return the default spec string of each role but the inputs. A stack's roles follow its layers."""
        preset = self.preset
        if preset.network != STACK:
            return preset.operators
        roles = get_operator_roles(parse_layers({**preset.options, **self.network}.get("layers", "")))
        return {role: preset.operators.get(role, LAYER_OPERATORS[role]) for role in roles}


def get_input_kinds(roles: Iterable[str]) -> dict[str, str]:
    """Map each of `roles` that is an input, such as `input1.hks`, to its operator's kind, in input order."""
    matches = filter(None, map(_INPUT_ROLE.fullmatch, roles))
    return {match[0]: match[2] for match in sorted(matches, key=lambda match: int(match[1]))}


def get_model_specs(name: str) -> list[Spec[Any]]:
    """Return the operators that the model reads by default, or raise UsageError for an unknown model."""
    return list(Architecture(name).get_specs().values())
