"""The parser for stacks of layers, in the notation of Boscaini 2017: `FC16 + ReLU + GC16 + AMP`."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ...errors import UsageError, suggest

_MAX_WIDTH, _MAX_REPEATS, _MAX_DEPTH = 65_536, 256, 8
_TOKEN = re.compile(r"(\d*)\s*\[|\]|([A-Za-z]+)\s*(\d*\.?\d+|\(\d*\.?\d+\))?|[^\s+,]")


class LayerType(NamedTuple):
    """The properties of a layer name.

    Attributes:
        description: What it computes, with the equation's number in Boscaini 2017.
        has_width: Whether its argument is a number of output channels.
        role: The role of the operator that it reads, if any.
    """

    description: str
    has_width: bool = False
    role: str | None = None


LAYER_TYPES = {
    "FC": LayerType("fully connected", True),
    "ReLU": LayerType("rectified linear unit"),
    "GELU": LayerType("Gaussian error linear unit"),
    "LN": LayerType("layer normalization"),
    "DO": LayerType("dropout, as in DO0.5"),
    "Spectral": LayerType("spectral convolution with free multipliers (4.4)", True, "basis"),
    "Spline": LayerType("spectral convolution with B-spline multipliers (4.6)", True, "basis"),
    "Pool": LayerType("pooling to the next coarser level", role="hierarchy"),
    "Unpool": LayerType("unpooling to the next finer level", role="hierarchy"),
    "Cheb": LayerType("Chebyshev convolution (4.9)", True, "laplacian"),
    "WFT": LayerType("localised spectral convolution with a fixed window (5.4)", True, "basis"),
    "LWFT": LayerType("localised spectral convolution with learned windows (5.6)", True, "basis"),
    "GC": LayerType("geodesic convolution at every rotation (6.5)", True, "geodesic"),
    "AMP": LayerType("angular max pooling (6.6)"),
    "ASF": LayerType("anisotropic spectral filters (6.13)", True),
    "SC": LayerType("concatenation of the channels of all angles"),
    "AC": LayerType("anisotropic convolution (6.14)", True, "anisotropic"),
    "MC": LayerType("mixture-model convolution (6.15)", True, "charts"),
    "Conv": LayerType("Euclidean convolution on a scan's pixels", True, "pixels"),
}
_CANONICAL_NAMES = {name.lower(): name for name in LAYER_TYPES}


class Layer(NamedTuple):
    """One parsed layer.

    Attributes:
        name: A key of `LAYER_TYPES`.
        argument: The number after the name, if any: a width, or the dropout probability.
    """

    name: str
    argument: float | None


class ResidualBlock(NamedTuple):
    """Layers whose output is added to their input.

    Attributes:
        layers: The block's contents.
        repeat_count: Number of consecutive copies, each with separate weights.
    """

    layers: "Layers"
    repeat_count: int


type Layers = list[Layer | ResidualBlock]


def parse_layers(notation: object) -> Layers:
    """Parse the `layers` option of a stack.

    Args:
        notation: A string, or a list of strings. Layers are separated by `+` and are case-insensitive;
            `[...]` is a residual block, and `4[...]` is four of them.

    Returns:
        The top-level layers and blocks, in order.

    Raises:
        UsageError: The notation is empty or malformed, or a name or number is invalid.
    """
    if isinstance(notation, list | tuple):
        notation = " + ".join(map(str, notation))
    blocks = [ResidualBlock([], 1)]
    for token in _TOKEN.finditer(str(notation)):
        repeats, name, argument = token.groups()
        if repeats is not None:
            if not 1 <= int(repeats or 1) <= _MAX_REPEATS:
                raise UsageError(f"layers: a block's repeat count is {repeats}; expected 1 to {_MAX_REPEATS}")
            if len(blocks) > _MAX_DEPTH:
                raise UsageError(f"layers: blocks nest {len(blocks)} deep; expected at most {_MAX_DEPTH}")
            blocks.append(ResidualBlock([], int(repeats or 1)))
            blocks[-2].layers.append(blocks[-1])
        elif token[0] == "]" and len(blocks) > 1:
            blocks.pop()
        elif name:
            blocks[-1].layers.append(_make_layer(name, float(argument.strip("()")) if argument else None))
        else:
            raise UsageError(f"layers: unexpected {token[0]!r} in {notation!r}; expected a layer or a block")
    if len(blocks) > 1:
        raise UsageError(f"layers: unclosed '[' in {notation!r}; expected ']'")
    if not blocks[0].layers:
        raise UsageError(f'layers is {notation!r}; expected at least one layer, as in "FC16 + ReLU + FC"')
    return blocks[0].layers


def flatten_layers(layers: Layers) -> Iterator[Layer]:
    """Yield every layer in order, visiting each block's contents once regardless of its repeat count."""
    for layer in layers:
        yield from flatten_layers(layer.layers) if isinstance(layer, ResidualBlock) else [layer]


def get_operator_roles(layers: Layers) -> list[str]:
    """Return the distinct roles of the operators that `layers` read, in order of first use."""
    return list(dict.fromkeys(filter(None, (LAYER_TYPES[name].role for name, _ in flatten_layers(layers)))))


def _make_layer(spelling: str, argument: float | None) -> Layer:
    if (name := _CANONICAL_NAMES.get(spelling.lower())) is None:
        raise UsageError(f"layers: unknown layer {spelling!r}. {suggest(spelling, LAYER_TYPES)}")
    if name == "DO":
        if argument is None or argument >= 1:
            raise UsageError(f"layers: DO has probability {argument}; expected one below 1, as in DO0.5")
    elif argument is not None and not LAYER_TYPES[name].has_width:
        raise UsageError(f"layers: {name} has the argument {argument:g}; expected none")
    elif argument is not None and not (argument.is_integer() and 1 <= argument <= _MAX_WIDTH):
        raise UsageError(f"layers: {name} has width {argument:g}; expected an integer from 1 to {_MAX_WIDTH}")
    return Layer(name, argument)
