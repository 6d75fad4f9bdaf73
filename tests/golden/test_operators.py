"""Pins each operator's spec string, version, dependencies, key and stored fields, and the repair counters.

To add an operator, add `"SPEC": null` to operators.json and run this module with `UPDATE_GOLDEN=1`. It is
computed on a coloured mesh, or on a scan if its kind is in SCAN_KINDS.
"""

import hashlib
import json
import re

import numpy as np
import pytest

import shape_engine as se
from tests.golden.support import (
    GoldenFile,
    create_torus,
    describe_object,
    read_entries,
    run_json_command,
    write_depth_image,
    write_ply,
)

OPERATORS = GoldenFile("operators.json")
REPAIRS = GoldenFile("repairs.json")
SCAN_KINDS = ("depth", "file-pixels", "pixel-patches")


def get_kind(spec_string):
    return spec_string.partition(":")[0]


def compute_key(spec_string, version, input_hashes, placement):
    """An independent implementation of the operator key of store format 1."""
    content = json.dumps([spec_string, version, input_hashes, placement], sort_keys=True)
    return hashlib.sha256(content.encode()).hexdigest()


@pytest.fixture(scope="module")
def store(tmp_path_factory, scheduler):
    directory = tmp_path_factory.mktemp("golden-operators")
    sources = {
        # The default geometry vectors need more than 300 vertices.
        "mesh": write_ply(directory / "mesh.ply", *create_torus(28, 12), with_colours=True),
        "scan": write_depth_image(directory / "scan.npz"),
    }
    for dataset, source in sources.items():
        assert not se.api.ingest(source, dataset, store=directory / "store", scheduler=scheduler).failures
    return directory / "store"


@pytest.mark.parametrize("requested", OPERATORS.records)
def test_operator_matches_record(requested, store, scheduler):
    dataset = "scan" if get_kind(requested) in SCAN_KINDS else "mesh"
    report = se.api.compute(dataset, ops=[requested], store=store, scheduler=scheduler)
    assert not report.failures
    (spec,) = (spec for spec in report.specs if get_kind(str(spec)) == get_kind(requested))
    spec_string, dependencies = str(spec), [str(dependency) for dependency in spec.needs()]
    entry = read_entries(store, dataset)[dataset]
    stored = entry["operators"][spec_string]

    # Input hashes differ between CPUs, so the key function is pinned instead of its value.
    input_hashes = [entry["operators"][dependency]["object"]["hash"] for dependency in dependencies]
    placement = None if dependencies else entry["placement"]
    expected_key = compute_key(
        spec_string, stored["version"], input_hashes or [entry["shape"]["hash"]], placement
    )
    assert stored["key"] == expected_key

    if requested.endswith("geometry-vectors"):
        spec_string = re.sub(r"highest=[^,]+", "highest=FITTED", spec_string)
    actual = {"spec": spec_string, "version": stored["version"], "dependencies": dependencies}
    if dataset == "mesh" and not dependencies:
        actual["key"] = stored["key"]
    OPERATORS.assert_matches(requested, actual | describe_object(stored["object"]))


def test_every_operator_has_a_record():
    kinds = {operator["kind"] for operator in run_json_command("ops")}
    assert not kinds - set(map(get_kind, OPERATORS.records)), "add these kinds to operators.json"


def create_defective_mesh():
    vertices, faces = create_torus()
    faces[0] = faces[0, ::-1]
    a, b, c = faces[100]
    count = len(vertices)
    extra_vertices = [
        [9, 9, 9],  # unreferenced
        vertices[faces[50, 0]],  # duplicate
        (vertices[a] + vertices[b]) / 2,  # corner of a zero-area face on a non-manifold edge
        *(5 + np.eye(3) / 64),  # small component
    ]
    faces[50, 0] = count + 1
    extra_faces = [[a, b, c], [a, a, b], [a, b, count + 2], [count + 3, count + 4, count + 5]]
    return se.Shape(np.vstack([vertices, extra_vertices]), np.vstack([faces, extra_faces]))


def create_planar_points(row_count, column_count):
    points = np.zeros((row_count * column_count, 3))
    points[:, :2] = np.mgrid[:row_count, :column_count].reshape(2, -1).T / [row_count, column_count]
    return points + np.random.default_rng(0).normal(0, 1e-4, points.shape)


def create_defective_cloud():
    points = create_planar_points(20, 20)
    return se.Shape(np.vstack([points, points[:1], [[9, 9, 9]]]))


def create_cloud_with_off_surface_points():
    """Collinear points that are connected to a plane but belong to no local triangle."""
    line = [[1 + index / 20, 0.5, 0] for index in range(60)]
    return se.Shape(np.vstack([create_planar_points(20, 20), line]))


REPAIR_CASES = {
    "defective mesh": (create_defective_mesh, None),
    "reduced mesh": (lambda: se.Shape(*create_torus()), 100),
    "defective cloud": (create_defective_cloud, None),
    "reduced cloud": (lambda: se.Shape(create_planar_points(20, 20)), 100),
    "scan lines": (lambda: se.Shape(create_planar_points(12, 120)), None),
    "off-surface points": (create_cloud_with_off_surface_points, None),
}


@pytest.mark.parametrize("name", REPAIR_CASES)
def test_repair_counters_match_record(name):
    create_shape, max_vertices = REPAIR_CASES[name]
    surface = se.compute(create_shape(), "surface", max_vertices=max_vertices)
    REPAIRS.assert_matches(name, set(surface.repairs))
