import os
import pickle
import shlex
from ctypes.util import find_library

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

import shape_engine as se
from shape_engine.api.inspection import view
from shape_engine.cli.main import main
from shape_engine.report.render import display, matplotlib_renderer
from shape_engine.report.render.camera import to_camera_frame
from shape_engine.report.render.colours import DEFAULT_COLOUR
from shape_engine.samples import load_bodies
from tests.support.shapes import (
    SHARED_DATA,
    apply_random_transform,
    concatenate_shapes,
    make_blob,
    make_cylinder,
    make_rectangle,
    make_sphere,
    needs_shared_data,
    write_off,
)


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.setattr(display.sys, "platform", "linux")
    write_off(tmp_path / "a.off", make_blob())
    return tmp_path


@pytest.fixture
def get_panels(monkeypatch):
    """Call `view`, and return the panels as the renderer's subprocess would receive them."""

    def get_panels(*shapes, **options):
        payloads = []
        monkeypatch.setattr(view, "save_png", lambda _, panels: payloads.append(pickle.dumps(panels)))
        se.api.view(*shapes, **options)
        return pickle.loads(payloads[0])

    return get_panels


def run_cli(line, exit_code=0):
    result = CliRunner().invoke(main, shlex.split(line))
    assert result.exit_code == exit_code, result.output
    return result.output


def compute_red_and_blue_fractions(path):
    red, _, blue = np.asarray(Image.open(path).convert("RGB"), int).reshape(-1, 3).T
    return (red > blue + 40).mean(), (blue > red + 40).mean()


def test_with_no_display_a_new_png_is_written(directory, monkeypatch):
    if find_library("EGL_mesa") or find_library("OSMesa"):
        # Remove the fallback, which would mask a failure of the pyvista renderer.
        monkeypatch.delattr(matplotlib_renderer, "render_png")
    elif os.environ.get("CI"):
        pytest.fail("neither libEGL_mesa nor libOSMesa is installed; one is required when CI is set")
    (directory / "view.png").write_text("existing")
    write_off(directory / "$a^$|.off", make_blob())
    assert "view-2.png" in run_cli("view '$a^$|.off' --field eigenbasis")
    assert min(compute_red_and_blue_fractions("view-2.png")) > 0.05
    assert (directory / "view.png").read_text() == "existing"


@pytest.mark.parametrize("shape", [make_blob(), se.Shape(make_blob().vertices)], ids=["mesh", "cloud"])
def test_renderer_crash_falls_back_to_matplotlib(directory, monkeypatch, shape):
    crashing_python = directory / "python"
    crashing_python.write_text("#!/bin/sh\nkill -KILL $$\n")
    crashing_python.chmod(0o755)
    monkeypatch.setattr(display.sys, "executable", str(crashing_python))
    assert (
        min(compute_red_and_blue_fractions(se.api.view(shape, field="eigenbasis", out="deep/a.png"))) > 0.02
    )


def test_heat_kernel_on_a_sphere_matches_its_series_and_decays(get_panels):
    (panel,) = get_panels(make_sphere(), field="eigenbasis", at=7, time=0.02)
    degrees = np.arange(12)
    assert panel.scale.high == pytest.approx(
        np.sum((2 * degrees + 1) * np.exp(-0.08 * np.pi * degrees * (degrees + 1))), rel=0.02
    )
    green = panel.colours[np.argsort(-make_sphere().vertices @ make_sphere().vertices[7]), 1]
    assert np.diff(green).min() > -0.02 and panel.markers == [7]


def test_maximum_curvature_direction_is_horizontal_on_an_upright_cylinder(get_panels):
    (panel,) = get_panels(make_cylinder(height=6.0), field="curvature")
    directions = np.diff(panel.segments, axis=1)[:, 0]
    assert np.median(np.abs(directions[:, 1]) / np.linalg.norm(directions, axis=1)) < 0.02


@pytest.mark.parametrize("field", ["charts:radius=0.15", "geodesic-patches:radius=0.15"])
@pytest.mark.parametrize("is_cloud", [False, True])
def test_patch_is_a_close_up_of_the_vertices_near_its_centre(get_panels, field, is_cloud):
    sheet = make_rectangle()
    (panel,) = get_panels(se.Shape(sheet.vertices) if is_cloud else sheet, field=field, at=220)
    coloured = panel.points[(panel.colours != DEFAULT_COLOUR).any(axis=1)]
    assert 20 <= len(coloured) <= 45 and len(np.unique(panel.colours, axis=0)) > 12
    assert np.linalg.norm(coloured, axis=1).max() < panel.close_up_radius < 0.5
    assert not panel.points[panel.markers].any()


def test_stored_and_computed_fields_have_the_same_colours(get_panels, blob_store, blob_files):
    for options in {"field": "hks", "column": 3}, {"field": "wks", "at": 5}, {"field": "geodesics:sources=3"}:
        (stored,), (computed,) = (
            get_panels("blob0", dataset="blobs", store=blob_store, **options),
            get_panels(blob_files[0], **options),
        )
        np.testing.assert_allclose(stored.colours, computed.colours, atol=0.02)
        assert np.ptp(stored.colours, axis=0).max() > 0.5


def test_match_transfers_colours(get_panels, directory):
    other, order = apply_random_transform(make_blob(), scale=100.0)
    write_off(directory / "b.off", other)
    np.savetxt("map.txt", order, "%d")
    for options in {"map": "map.txt"}, {"run": "wks"}:
        target, source = get_panels("b.off", "a.off", **options)
        np.testing.assert_array_equal(source.colours, target.colours[order])
        assert np.abs(target.points).max() > 0.5


def test_field_file_is_drawn(get_panels):
    vertices = make_blob().vertices
    np.savetxt("values.txt", vertices[:, 1])
    np.save("values.npy", vertices)
    for options in {"field": "values.txt"}, {"field": "values.npy", "column": 1}:
        (panel,) = get_panels("a.off", **options)
        np.testing.assert_allclose(panel.colours, panel.scale.to_colours(vertices[:, 1]))
    np.savetxt("short.txt", vertices[1:])
    assert "short.txt: it has 641 rows; expected 642" in run_cli("view a.off --field short.txt", exit_code=1)
    assert "missing.txt: No such file" in run_cli("view a.off --field missing.txt", exit_code=1)


def test_file_does_not_shadow_a_built_in_operator(get_panels, directory):
    (directory / "hks").write_text("notes")
    assert "hks" in get_panels("a.off", field="hks")[0].title


def make_quadruped():
    """An ellipsoid along z on four legs along y, with +y up."""
    ball = make_sphere()
    feet = [(x, -0.7, z) for x in (-0.25, 0.25) for z in (-0.6, 0.6)]
    legs = [se.Shape(ball.vertices * [0.1, 0.6, 0.1] + foot, ball.faces) for foot in feet]
    return concatenate_shapes(se.Shape(ball.vertices * [0.45, 0.45, 1.3], ball.faces), *legs)


@pytest.mark.parametrize("angles", [(0, 0), (180, 40), (90, 0), (-90, 90)])
def test_animal_stands_on_its_legs_and_is_viewed_from_the_side(get_panels, angles):
    animal, (pitch, yaw) = make_quadruped(), angles
    rotation = Rotation.from_euler("yx", [yaw, pitch], degrees=True)
    (panel,) = get_panels(se.Shape(rotation.apply(animal.vertices.copy()), animal.faces))
    assert np.corrcoef(panel.points[:, 1], animal.vertices[:, 1])[0, 1] > 0.999
    assert abs(np.corrcoef(panel.points[:, 0], animal.vertices[:, 2])[0, 1]) > 0.999


def test_people_stand_upright():
    for body in load_bodies().values():
        assert np.corrcoef(to_camera_frame([body])[0][:, 1], body.vertices[:, 2])[0, 1] > 0.999


@needs_shared_data
def test_most_research_animals_stand_upright():
    animals = [se.read(path) for path in sorted((SHARED_DATA / "smal_r").glob("*.off"))]
    correlations = [np.corrcoef(to_camera_frame([a])[0][:, 1], -a.vertices[:, 1])[0, 1] for a in animals]
    assert np.mean(np.array(correlations) > 0.999) > 0.8


@pytest.mark.parametrize("up", [None, "x"])
def test_matched_shapes_are_rotated_alike(get_panels, up):
    other, order = apply_random_transform(make_blob(), scale=100.0)
    np.savetxt("map.txt", order, "%d")
    target, source = get_panels(other, "a.off", map="map.txt", up=up)
    np.testing.assert_allclose(source.points, target.points[order], atol=1e-6)
    np.testing.assert_allclose(target.points, get_panels("a.off", up=up)[0].points)


def test_shared_frame_is_kept_for_another_pose_a_mirrored_map_and_a_random_map():
    first, second, *_ = load_bodies().values()
    indices = np.arange(len(first.vertices))
    mirrored = KDTree(first.vertices).query(first.vertices * [-1, 1, 1])[1]
    for targets in indices, mirrored, np.random.default_rng(0).permutation(indices):
        actual = to_camera_frame([first, second], matches=[(indices, targets)])
        np.testing.assert_allclose(actual, to_camera_frame([first, second]))


def test_complete_shape_is_rotated_like_the_scan_that_matches_it():
    other, order = apply_random_transform(make_blob())
    scan = se.Shape(other.vertices, viewpoint=(9, 2, 1))
    target, source = to_camera_frame([make_blob(), scan], matches=[(np.arange(642), order)])
    np.testing.assert_allclose(source, to_camera_frame([scan])[0])
    np.testing.assert_allclose(source, target[order], atol=1e-6)


def test_scan_is_viewed_from_its_camera_with_its_first_row_on_top():
    rows, columns = np.divmod(np.arange(12), 3)
    vertices = np.column_stack([columns, rows, np.full(12, 9)])
    scan = se.Shape(
        vertices, pixels=np.column_stack([rows, columns]), image_size=(4, 3), viewpoint=(1, 1.5, 0)
    )
    x, y, _ = to_camera_frame([scan])[0].T
    assert np.corrcoef(x, columns)[0, 1] > 0.999 and np.corrcoef(y, rows)[0, 1] < -0.999


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--field eigenbass", "Did you mean 'eigenbasis'"),
        ("--field hks --column 16", "is 16; expected an index from 0 to 15"),
        ("--field hks --at -1", "is -1; expected an index from 0 to 641"),
        ("--field curvature --array maximun", "Did you mean 'maximum'"),
        ("--field diameter", "nothing to draw"),
        ("--at 3", "name one"),
        ("--run wks", "two shapes"),
        ("--out a.off", "must end in .png"),
        ("--up w", "is 'w'; expected x, y, z"),
    ],
)
def test_invalid_options_are_usage_errors(options, message):
    assert message in run_cli(f"view a.off {options}", exit_code=2)
