"""Small shapes with known geometry."""

from pathlib import Path

import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

from shape_engine import Shape

SHARED_DATA = Path(__file__).resolve().parents[3] / "shared" / "data"
needs_shared_data = pytest.mark.skipif(not SHARED_DATA.is_dir(), reason="the research data is not here")


def make_tetrahedron():
    return Shape(
        [[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]], [[0, 1, 2], [0, 3, 1], [0, 2, 3], [1, 3, 2]]
    )


def make_sphere(subdivisions=3):
    """The unit sphere, with 10 * 4**subdivisions + 2 vertices."""
    mesh = trimesh.creation.icosphere(subdivisions)
    return Shape(mesh.vertices, mesh.faces)


def make_blob(seed=0, subdivisions=3):
    """A smooth closed surface with no symmetry; blobs correspond by vertex index."""
    ball = make_sphere(subdivisions)
    fixed, varied = np.random.default_rng(1234), np.random.default_rng(seed)
    waves = 2.2 * fixed.normal(size=(6, 3)) + 0.08 * varied.normal(size=(6, 3))
    radius = 1 + 0.07 * np.sin(ball.vertices @ waves.T + fixed.uniform(0, 6, 6)).sum(axis=1)
    return Shape(ball.vertices * radius[:, None] * [1.0, 0.8, 0.6], ball.faces)


def make_grid_faces(rows, columns, wrap=False):
    index = np.arange(rows * columns).reshape(rows, columns)
    if wrap:
        index = np.column_stack([index, index[:, 0]])
    a, b, c, d = (part.ravel() for part in (index[:-1, :-1], index[:-1, 1:], index[1:, 1:], index[1:, :-1]))
    return np.concatenate([np.column_stack([a, b, c]), np.column_stack([a, c, d])])


def make_rectangle(width=1.0, height=1.0, columns=21, rows=21):
    """A flat sheet facing +z, with a corner at the origin."""
    x, y = np.meshgrid(np.linspace(0, width, columns), np.linspace(0, height, rows))
    return Shape(np.column_stack([x.ravel(), y.ravel(), np.zeros(x.size)]), make_grid_faces(rows, columns))


def make_cylinder(radius=1.0, height=2.0, columns=48, rows=17):
    """An open tube round the z axis."""
    angle, z = np.meshgrid(np.arange(columns) * 2 * np.pi / columns, np.linspace(0, height, rows))
    vertices = np.column_stack([radius * np.cos(angle).ravel(), radius * np.sin(angle).ravel(), z.ravel()])
    return Shape(vertices, make_grid_faces(rows, columns, wrap=True))


def concatenate_shapes(*shapes):
    starts = np.cumsum([0] + [len(shape.vertices) for shape in shapes[:-1]])
    faces = [shape.faces + start for shape, start in zip(shapes, starts, strict=True)]
    return Shape(np.concatenate([shape.vertices for shape in shapes]), np.concatenate(faces))


def apply_random_transform(shape, seed=0, scale=1.0):
    """A rotated, shifted, scaled and reordered copy, and `order`: its vertex i is `shape`'s `order[i]`."""
    random = np.random.default_rng(seed)
    order = random.permutation(len(shape.vertices))
    vertices = scale * (Rotation.random(rng=random).apply(shape.vertices[order]) + random.normal(size=3))
    return Shape(vertices, random.permutation(np.argsort(order)[shape.faces])), order


def write_off(path, shape):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        file.write(f"OFF\n{len(shape.vertices)} {len(shape.faces)} 0\n")
        np.savetxt(file, shape.vertices, "%.17g")
        np.savetxt(file, shape.faces, "3 %d %d %d")
    return path
