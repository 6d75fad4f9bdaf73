"""Sample bodies and a trained run that ship with the package; CREDIT.md gives their makers and terms."""

from pathlib import Path

import numpy as np

from ..io.outputs import replace_atomically
from ..io.writers.ply import encode_ply
from ..ops.core.shape import Shape

CREDIT = "Bodies generated with Anny (NAVER, Apache-2.0) on MakeHuman assets (CC0)"
RUNS = {"humans": Path(__file__).with_name("humans")}


def load_bodies() -> dict[str, Shape]:
    """Return 40 meshes that correspond by index, in metres with +z up. The subject is the number // 10."""
    with np.load(Path(__file__).with_name("bodies.npz")) as archive:
        vertices, faces = archive["steps"] * archive["step_metres"], archive["faces"]
        return {
            str(name): Shape(points, faces) for name, points in zip(archive["names"], vertices, strict=True)
        }


def write_bodies(directory: Path) -> list[Path]:
    """Write the bodies as binary PLY files, leaving any that are already there."""
    directory.mkdir(parents=True, exist_ok=True)
    paths = []
    for name, shape in load_bodies().items():
        paths.append(directory / f"{name}.ply")
        if not paths[-1].exists():
            columns = dict(zip("xyz", shape.vertices.T.astype(np.float32), strict=True))
            with replace_atomically(paths[-1]) as temporary_path:
                temporary_path.write_bytes(encode_ply(columns, shape.faces, [CREDIT]))
    return paths
