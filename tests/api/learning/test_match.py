import numpy as np
import pytest
import pyvista
import trimesh

import shape_engine as se
from shape_engine.io.vertex_files import read_landmarks
from tests.support.command_line import run_cli
from tests.support.shapes import apply_random_transform, make_blob, write_off

TARGET, ORDER = apply_random_transform(make_blob(1), scale=50)
TRUE_MAP = np.argsort(ORDER)
COLOURS = np.random.default_rng(0).integers(256, size=(642, 3), dtype=np.uint8)


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    """a.off starts with an unreferenced vertex, so its indices differ from the cleaned surface's."""
    monkeypatch.chdir(tmp_path)
    write_off(
        tmp_path / "a.off",
        se.Shape(np.vstack([make_blob().vertices[:1] * 1.01, make_blob().vertices]), make_blob().faces + 1),
    )
    trimesh.Trimesh(TARGET.vertices, TARGET.faces, vertex_colors=COLOURS, process=False).export("b.ply")
    return tmp_path


def run_match(options, exit_code=0):
    return run_cli(f"match a.off b.ply --out map.txt {options}", exit_code)


def test_match_without_a_run_transfers_colours_and_a_field(directory):
    np.savetxt("heights.csv", TARGET.vertices[:, 1:], delimiter=",", header="y,z", comments="")
    summary = run_match(
        "--refine pmf --confidence confidence.txt --carry out/a.ply --field heights.csv --json"
    )
    assert summary.pop("quality") > 0.9
    assert summary == {
        "out": "map.txt",
        "confidence": "confidence.txt",
        "carry": "out/a.ply",
        "vertices": 643,
    }
    vertex_map = np.loadtxt("map.txt", dtype=int)
    np.testing.assert_array_equal(vertex_map[1:], TRUE_MAP)
    output_mesh = trimesh.load("out/a.ply", process=False)
    np.testing.assert_array_equal(output_mesh.vertices, se.read("a.off").vertices)
    np.testing.assert_array_equal(output_mesh.faces, make_blob().faces + 1)
    np.testing.assert_array_equal(se.read("out/a.ply").colours, COLOURS[vertex_map])
    columns = output_mesh.metadata["_ply_raw"]["vertex"]["data"]
    np.testing.assert_allclose(columns["field_1"], TARGET.vertices[vertex_map, 2])
    np.testing.assert_allclose(columns["confidence"], np.loadtxt("confidence.txt"), atol=1e-4)


def test_match_with_a_run_transfers_a_field_to_vtp():
    np.save("labels.npy", np.arange(642))
    vertex_map = se.api.match("a.off", TARGET, "wks", refine="repair", carry="a.vtp", field="labels.npy")
    np.testing.assert_array_equal(pyvista.read("a.vtp")["field_values"].ravel(), vertex_map)


@pytest.mark.parametrize(
    "text",
    [
        "3 7\n100 9\n",
        "\ufeffA,B\r\n3,7\r\n100,9",
        "# nose, tail\n3\t7\n\n100\t9 # tail\n",
        "3; 7\n100.0; 9\n3; 7",
    ],
)
def test_common_landmark_file_layouts_are_read(directory, text):
    (directory / "landmarks.txt").write_bytes(text.encode())
    np.testing.assert_array_equal(read_landmarks("landmarks.txt", 643, 642), [[3, 7], [100, 9]])


def test_landmarks_use_file_indexing(directory):
    np.savetxt("landmarks.txt", np.column_stack([np.arange(1, 7), TRUE_MAP[:6]]), "%d")
    run_match("--landmarks landmarks.txt")
    vertex_map = np.loadtxt("map.txt", dtype=int)[1:]
    np.testing.assert_array_equal(vertex_map[:6], TRUE_MAP[:6])
    assert np.mean(vertex_map == TRUE_MAP) > 0.7


@pytest.mark.parametrize(
    ("options", "text", "exit_code", "message"),
    [
        ("--landmarks x.txt", "1 642", 1, "x.txt: landmark 1 names vertex 642 of B"),
        ("--landmarks x.txt", "1.5 2", 1, "vertex 1.5 of A"),
        ("--landmarks x.txt", "1 2\n1 3", 1, "two different matches"),
        ("--landmarks x.txt", "1 2 3", 1, "needs two numbers"),
        ("--landmarks x.txt", "", 1, "x.txt: there are no rows"),
        ("--landmarks missing.txt", "", 1, "missing.txt: No such file"),
        ("--landmarks x.txt --run wks", "1 2", 2, "without a run"),
        ("--carry c.ply --field x.txt", "1\n" * 643, 1, "swap the shapes"),
        ("--field x.txt", "", 2, "--field needs --carry"),
        ("--carry c.stl", "", 2, ".ply or .vtp"),
        ("--carry b.ply", "", 2, "--carry is b.ply, which is an input"),
        ("--confidence map.txt", "", 2, "--confidence is map.txt, which is also --out"),
        ("--confidence .", "", 2, "which is a directory"),
        ("--refine zoom-out", "", 2, "Did you mean 'zoomout'"),
    ],
)
def test_invalid_input_is_reported_and_nothing_is_written(directory, options, text, exit_code, message):
    (directory / "x.txt").write_text(text)
    assert message in " ".join(run_match(options, exit_code).split())
    assert not (directory / "map.txt").exists()
