"""Golden records, input files and on-disk readers for the tests that pin stored names.

These tests must pass unedited after any internal rename, so this directory uses only documented names and
files on disk, and imports nothing from other test directories.

To add a record, add its name with the value `null` to the JSON file and run the test module with
`UPDATE_GOLDEN=1`. Only null records are written. Each module's docstring says how its records are named.
"""

import gzip
import json
import os
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from shape_engine.cli.main import main

JSON_TYPES = {str: "string", int: "number", float: "number", bool: "boolean", type(None): "null"}
# The keys of these objects depend on defaults that may change.
VARIABLE_KEY_FIELDS = ("operator_versions", "refinement_errors")


class GoldenFile:
    """A JSON file that maps record names to expected values."""

    def __init__(self, file_name):
        self.path = Path(__file__).with_name(file_name)
        self.records = json.loads(self.path.read_bytes())

    def assert_matches(self, name, actual):
        if self.records.get(name) is None:
            if not os.environ.get("UPDATE_GOLDEN"):
                pytest.fail(f"{self.path.name} has no record {name!r}; run with UPDATE_GOLDEN=1 to write it")
            self.records[name] = json.loads(json.dumps(actual, default=sorted, sort_keys=True))
            self.path.write_text(json.dumps(self.records, indent=1) + "\n")
        differences = list(iter_differences(self.records[name], actual, name))
        assert not differences, "\n".join([f"values pinned in {self.path.name} changed:", *differences])


def iter_differences(expected, actual, path):
    """Dictionaries and sets in `actual` may have additional items; every other value must be equal."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        for key, value in expected.items():
            if key in actual:
                yield from iter_differences(value, actual[key], f"{path} > {key}")
            else:
                yield f"{path}: {key!r} is missing; additional keys: {sorted(actual.keys() - expected)}"
    elif isinstance(actual, set):
        if missing := set(expected) - actual:
            yield f"{path}: missing {sorted(missing)}; additional items: {sorted(actual - set(expected))}"
    elif json.dumps(expected, sort_keys=True) != json.dumps(actual, sort_keys=True):
        # Compared as JSON because 1 and 1.0 are equal in Python but hash differently in a store.
        yield f"{path}: expected {expected!r}, got {actual!r}"


def get_key_paths(value, path=""):
    """The structure of a JSON value, as a set of strings such as `.failures[].name: string`."""
    if isinstance(value, dict):
        is_variable = path.endswith(VARIABLE_KEY_FIELDS)
        children = [(f"{path}.{'*' if is_variable else key}", item) for key, item in value.items()]
    elif isinstance(value, list):
        children = [(f"{path}[]", item) for item in value]
    else:
        return {f"{path}: {JSON_TYPES[type(value)]}"}
    container = f"{path or '.'}: {'object' if isinstance(value, dict) else 'array'}"
    return {container}.union(*(get_key_paths(item, item_path) for item_path, item in children))


def run_json_command(*arguments):
    """The parsed output of `engine ARGUMENTS --json`. Partial failures exit with 1 but still print it."""
    result = CliRunner().invoke(main, [*map(str, arguments), "--json"], catch_exceptions=False)
    assert result.exit_code in (0, 1) and result.stdout, result.output
    return json.loads(result.stdout)


def get_stored_path(store, directory, digest):
    return store / directory / digest[:2] / digest


def read_commit(store, dataset):
    head = json.loads(min((store / "refs" / dataset / "branches/main").iterdir()).read_bytes())
    return json.loads(get_stored_path(store, "commits", head["commit"]).read_bytes())


def read_entries(store, dataset):
    """The entries by shape name, read as docs/store-format.md specifies, for at most 32 shapes."""
    manifest = get_stored_path(store, "manifests", read_commit(store, dataset)["manifest"])
    header, *entries = map(json.loads, gzip.decompress(manifest.read_bytes()).split(b"\n"))
    return {name: entry for (name, _), entry in zip(header["shapes"], entries, strict=True)}


def describe_object(reference):
    """The parts of an object reference that do not depend on floating-point results."""
    return {
        "arrays": {
            name: f"{layout['dtype']}, ndim {len(layout['shape'])}"
            for name, layout in reference["arrays"].items()
        },
        "attributes": set(reference["attributes"]),
    }


def triangulate_grid(row_count, column_count):
    """The faces of a grid that is periodic along both axes."""
    a = np.arange(row_count * column_count).reshape(row_count, column_count)
    b, c, d = np.roll(a, -1, 0), np.roll(a, (-1, -1), (0, 1)), np.roll(a, -1, 1)
    return np.stack([a, b, c, a, c, d], axis=-1).reshape(-1, 3)


def create_torus(row_count=16, column_count=9, variant=0):
    """An asymmetric torus. Coordinates are multiples of 1/1024, so its hash is the same on every CPU."""
    u, v = 2 * np.pi * np.mgrid[:row_count, :column_count] / [[[row_count]], [[column_count]]]
    tube_radius = 0.4 + 0.08 * np.sin(u + 0.3) + 0.02 * (1 + variant) * np.cos(2 * u + v)
    axis_distance = 1 + tube_radius * np.cos(v)
    points = np.stack([axis_distance * np.cos(u), axis_distance * np.sin(u), tube_radius * np.sin(v)], -1)
    return np.rint(1024 * points.reshape(-1, 3)).astype(int) / 1024, triangulate_grid(row_count, column_count)


def write_ply(path, vertices, faces=(), *, with_colours=False):
    header = ["ply", "format ascii 1.0", f"element vertex {len(vertices)}"]
    header += [f"property double {axis}" for axis in "xyz"]
    rows = vertices.tolist()
    if with_colours:
        header += [f"property uchar {channel}" for channel in ("red", "green", "blue")]
        rows = [[*row, index % 256, 64, 128] for index, row in enumerate(rows)]
    header += [f"element face {len(faces)}", "property list uchar int vertex_indices", "end_header"]
    rows += [[3, *face] for face in faces]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join([*header, *(" ".join(map(str, row)) for row in rows)]) + "\n")
    return path


def write_depth_image(path, variant=0):
    """A 12 x 12 scan with a reading in every pixel."""
    row, column = np.mgrid[:12, :12] / 12
    depth = 2 + 0.1 * np.sin(4 * row + variant) + 0.15 * np.cos(3 * column + row)
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, depth=depth, intrinsics=[[24.0, 0, 5.5], [0, 24, 5.5], [0, 0, 1]])
    return path


def write_class_table(path, names):
    """A metadata table with two alternating classes and one custom column."""
    rows = [f"{name},class{index % 2},north\n" for index, name in enumerate(names)]
    path.write_text("name,class,site\n" + "".join(rows))
    return path
