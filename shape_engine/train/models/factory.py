"""Construction of a network from its architecture."""

import inspect
import math
import sys
from dataclasses import replace
from importlib import import_module
from typing import Any

import torch

from ...errors import UsageError, suggest
from ..config.architecture import Architecture, Specs, get_input_kinds
from .network import Network

_DRY_RUN_CHANNELS = 16


def get_network_class(architecture: Architecture, *, trusted: bool = True) -> type[Network]:
    """Import the architecture's network class.

    Args:
        architecture: A preset or a custom network.
        trusted: Whether a custom network's module may be imported. Pass False for a saved run.

    Raises:
        UsageError: A custom class is untrusted and not yet imported, cannot be imported, or is no `Network`.
    """
    module_name, _, class_name = architecture.preset.network.rpartition(".")
    if architecture.is_custom:
        return _import_custom_class(module_name, class_name, trusted)
    network_class: type[Network] = getattr(import_module(f".{module_name}", __package__), class_name)
    return network_class


def resolve_architecture(architecture: Architecture, specs: Specs, task: str) -> Architecture:
    """Make every option and spec explicit, so that a saved run does not depend on later defaults.

    Args:
        architecture: The model with the user's overrides.
        specs: Its specs by role, with any fitted parameter frozen.
        task: The task's name, which selects the preset's options.

    Returns:
        An architecture with all of `inputs`, `network` and `operators` filled in.

    Raises:
        UsageError: An option is unknown, missing or invalid, or a stack's layers are incompatible.
    """
    model, parameters = architecture.model, inspect.signature(get_network_class(architecture)).parameters
    options = {name: item.default for name, item in parameters.items() if item.kind is item.KEYWORD_ONLY}
    options |= architecture.preset.get_options(task)
    for name, value in architecture.network.items():
        if name not in options:
            raise UsageError(f"the model {model} has no option {name!r}. {suggest(name, options)}")
        if not architecture.is_custom:
            _validate_option(name, value, options[name])
        options[name] = value
    for name, value in options.items():
        if value is inspect.Parameter.empty:
            raise UsageError(f"the option {name} of {model} has no default; expected a value under [network]")
    input_kinds = get_input_kinds(specs)
    inputs = tuple(str(specs[role]) for role in input_kinds)
    operators = {role: str(spec) for role, spec in specs.items() if role not in input_kinds}
    resolved = replace(architecture, inputs=inputs, network=options, operators=operators)
    if not architecture.is_custom:
        # A dry run rejects incompatible layers before hours are spent on computing operators.
        with torch.random.fork_rng(devices=[]):
            build_network(resolved, _DRY_RUN_CHANNELS if inputs else 0)
    return resolved


def build_network(architecture: Architecture, channels: int, *, trusted: bool = True) -> Network:
    """Instantiate a network with newly initialized weights.

    Args:
        architecture: The result of `resolve_architecture`.
        channels: Number of channels of `inputs["features"]`, or 0 if there are none.
        trusted: Whether custom networks and operators may be imported. Pass False for a saved run.

    Raises:
        UsageError: The class or a spec cannot be loaded, or the network rejects its options.
    """
    network_class = get_network_class(architecture, trusted=trusted)
    return network_class(architecture.get_specs(trusted=trusted), channels, **architecture.network)


def _import_custom_class(module_name: str, class_name: str, trusted: bool) -> type[Network]:
    model = f"{module_name}.{class_name}"
    if not trusted and module_name not in sys.modules:
        raise UsageError(
            f"the model {model} is a custom network, and opening a run never imports code. If you trust it, "
            "add `trusted=True`"
        )
    try:
        network_class = getattr(import_module(module_name), class_name)
    except (ImportError, AttributeError) as error:
        raise UsageError(f"cannot import the model {model}: {error}. Is it on PYTHONPATH?") from error
    if not (isinstance(network_class, type) and issubclass(network_class, Network)):
        raise UsageError(f"{model} is not a subclass of shape_engine.train.TensorNetwork or Network")
    return network_class


def _validate_option(name: str, value: Any, default: Any) -> None:
    """Require a built-in network's option to have the type of its default, and to be positive."""
    if isinstance(default, bool):
        is_valid, expected = isinstance(value, bool), "true or false"
    elif isinstance(default, int):
        is_valid, expected = type(value) is int and value >= 1, "a positive integer"
    elif isinstance(default, float):
        is_finite = type(value) in (int, float) and math.isfinite(value)
        is_valid, expected = is_finite and (value > 0 or value == default == 0), "a positive number"
    else:
        return
    if not is_valid:
        raise UsageError(f"the option {name} is {value!r}; expected {expected}")
