"""Reading each format against trimesh: `python -m benchmarks.ingest.reading [VERTICES...] [FORMAT...]`."""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import trimesh

import shape_engine as se
from benchmarks.harness import measure_best_times, print_row, print_setting
from tests.support.shapes import make_grid_faces


def make_terrain(vertex_count):
    side = round(vertex_count**0.5)
    x, y = np.meshgrid(np.linspace(0, 1, side), np.linspace(0, 1, side))
    vertices = np.column_stack([x.ravel(), y.ravel(), 0.1 * np.sin(9 * x * y).ravel()])
    vertices += np.random.default_rng(0).normal(scale=0.1 / side, megabytes=vertices.shape)
    return trimesh.Trimesh(vertices, make_grid_faces(side, side), process=False)


def write_xyz(mesh, path):
    np.savetxt(path, mesh.vertices, "%.8f")


def write_gltf(mesh, path):
    for name, data in trimesh.exchange.gltf.export_gltf(mesh.scene()).items():
        (path if name.endswith(".gltf") else path.with_name(name)).write_bytes(data)


WRITERS = {
    "binary.ply": trimesh.Trimesh.export,
    "text.ply": partial(trimesh.Trimesh.export, encoding="ascii"),
    "text.off": trimesh.Trimesh.export,
    "text.obj": trimesh.Trimesh.export,
    "binary.stl": trimesh.Trimesh.export,
    "text.stl": partial(trimesh.Trimesh.export, file_type="stl_ascii"),
    "binary.glb": trimesh.Trimesh.export,
    "binary.gltf": write_gltf,
    "text.xyz": write_xyz,
}


def main(arguments):
    vertex_counts = [int(argument) for argument in arguments if argument.isdigit()] or [100_000, 1_000_000]
    file_names = [argument for argument in arguments if not argument.isdigit()] or WRITERS
    print_setting("trimesh", "numpy")
    print_row("Format", "Vertices", "MB", "trimesh (ms)", "shape-engine (ms)", "Ratio")
    print_row(*["---"] * 6)
    for vertex_count in vertex_counts:
        mesh = make_terrain(vertex_count)
        for name in file_names:
            with tempfile.TemporaryDirectory() as directory:
                path = Path(directory, name)
                WRITERS[name](mesh, path)
                assert len(se.read(path).vertices) == len(mesh.vertices)
                repeats = 7 if name.startswith("binary") else 3 if vertex_count < 500_000 else 1
                trimesh_seconds, engine_seconds = measure_best_times(
                    partial(trimesh.load, path, process=False), partial(se.read, path), repeats=repeats
                )
                megabytes = sum(file.stat().st_size for file in Path(directory).iterdir()) / 1e6
                print_row(
                    name,
                    f"{len(mesh.vertices):,}",
                    megabytes,
                    f"{trimesh_seconds * 1e3:.1f}",
                    f"{engine_seconds * 1e3:.1f}",
                    trimesh_seconds / engine_seconds,
                )


if __name__ == "__main__":
    main(sys.argv[1:])
