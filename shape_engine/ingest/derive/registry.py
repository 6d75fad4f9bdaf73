"""The derivation classes, by `kind`."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from ...errors import UsageError, suggest
from .derivation import Derivation
from .transforms.clouds import Clouds
from .transforms.cuts import Cuts
from .transforms.deform import Deform
from .transforms.glue import Glue
from .transforms.holes import Holes
from .transforms.mixed import Mixed
from .transforms.noise import Noise
from .transforms.range_maps import RangeMaps
from .transforms.remesh import Remesh
from .transforms.subsample import Subsample
from .transforms.voxelise import Voxelise

DERIVATIONS: dict[str, type[Derivation]] = {
    cls.kind: cls
    for cls in (RangeMaps, Clouds, Cuts, Holes, Remesh, Noise, Subsample, Voxelise, Glue, Deform, Mixed)
}


def make_derivation(kind: str, parameters: Mapping[str, Any]) -> Derivation:
    """Create the derivation named `kind`. The values of `parameters` may be strings, as the CLI passes them.

    Raises:
        UsageError: if `kind` or a parameter is unknown, or a value is invalid.
    """
    if kind not in DERIVATIONS:
        raise UsageError(f"unknown kind {kind!r}. {suggest(kind, DERIVATIONS)}")
    declared = [field.name for field in fields(DERIVATIONS[kind])]
    for name in parameters:
        if name not in declared:
            raise UsageError(f"{kind} has no parameter {name!r}. {suggest(name, declared)}")
    return DERIVATIONS[kind](**parameters)
