"""Matching shapes with clutter, at an unknown scale, or of a kind that the run cannot match."""

import json
import shutil
from functools import cache

import numpy as np
import pytest

import shape_engine as se
from shape_engine import samples
from shape_engine.errors import ShapeError
from shape_engine.ingest.derive.transforms.cuts import Cuts
from shape_engine.ingest.derive.transforms.range_maps import RangeMaps
from shape_engine.ingest.derive.transforms.remesh import Remesh
from tests.support.clutter import add_floor, add_inner_wall, add_neighbour
from tests.support.command_line import run_cli
from tests.support.parents import derive_child, derive_shape
from tests.support.shapes import apply_random_transform, make_blob, write_off

*_, BODY, _, _, _, _, TEMPLATE = samples.load_bodies().values()
BLOB = make_blob(20)
CLUTTER = {
    "floor": lambda shape: add_floor(shape, 1.7 * np.ptp(shape.vertices)),
    "small floor": lambda shape: add_floor(shape, 0.3 * np.ptp(shape.vertices)),
    "floor of two triangles": lambda shape: add_floor(shape, 2 * np.ptp(shape.vertices), resolution=2),
    "inner wall": lambda shape: add_inner_wall(shape, 0.002 * np.ptp(shape.vertices)),
    "larger object": lambda shape: add_neighbour(shape, make_ellipsoid(np.ptp(shape.vertices))),
}


def make_ellipsoid(length):
    directions = BLOB.vertices / np.linalg.norm(BLOB.vertices, axis=1, keepdims=True)
    return se.Shape(directions * [0.3, 0.4, 0.5] * length, BLOB.faces)


def select_faces(shape, is_selected):
    """Return the faces whose vertices are all in the mask, and the original indices of their vertices."""
    indices, faces = np.unique(shape.faces[is_selected[shape.faces].all(axis=1)], return_inverse=True)
    return se.Shape(shape.vertices[indices], faces.reshape(-1, 3)), indices


def derive_part(derivation):
    parent, child = derive_child(derivation, BODY)
    return child.shape, parent.triangles[child.locations.triangle, child.locations.weights.argmax(axis=1)]


def compute_error_metres(actual, expected):
    return np.linalg.norm(TEMPLATE.vertices[actual] - TEMPLATE.vertices[expected], axis=1).mean()


@cache
def match_clean(source, target, run):
    return se.api.match(source, target, run)


def assert_clutter_is_excluded(source, target, run, clutter, directory):
    actual = se.api.match(CLUTTER[clutter](source), target, run, confidence=directory / "confidence.txt")
    confidence, vertex_count = np.loadtxt(directory / "confidence.txt"), len(source.vertices)
    np.testing.assert_array_equal(actual[:vertex_count], match_clean(source, target, run))
    assert confidence[:vertex_count].mean() > 0.6
    assert not confidence[vertex_count:].any()


@pytest.mark.parametrize("clutter", ["floor", "inner wall", "larger object"])
def test_humans_excludes_components_without_a_counterpart(clutter, tmp_path):
    assert_clutter_is_excluded(BODY, TEMPLATE, "humans", clutter, tmp_path)


@pytest.mark.parametrize("clutter", CLUTTER)
def test_components_without_a_counterpart_are_excluded_without_a_run(clutter, tmp_path):
    assert_clutter_is_excluded(BLOB, make_blob(21), None, clutter, tmp_path)


@pytest.mark.parametrize("clutter", CLUTTER)
def test_no_vertex_is_matched_to_clutter_in_the_target(clutter, blob_run):
    target = make_blob(21)
    np.testing.assert_array_equal(
        blob_run.match(BLOB, CLUTTER[clutter](target)), blob_run.match(BLOB, target)
    )


def test_floors_under_both_shapes_are_excluded():
    source, target = CLUTTER["floor"](BLOB), CLUTTER["small floor"](make_blob(21))
    np.testing.assert_array_equal(se.api.match(source, target)[:642], se.api.match(BLOB, make_blob(21)))


def test_components_with_counterparts_are_kept():
    pair = add_neighbour(BLOB, se.Shape(make_blob(3).vertices * [0.5, 0.7, 1], BLOB.faces))
    target, order = apply_random_transform(pair)
    assert np.mean(order[se.api.match(pair, target, "wks")] == np.arange(len(order))) > 0.99


def test_distant_debris_has_zero_confidence(tmp_path):
    source = add_neighbour(BLOB, se.Shape(0.01 * BLOB.vertices + [0, 5, 0], BLOB.faces))
    se.api.match(source, BLOB, confidence=tmp_path / "confidence.txt")
    confidence = np.loadtxt(tmp_path / "confidence.txt")
    assert confidence[:642].min() > 0.9 and not confidence[642:].any()


def test_landmarks_use_file_indices_when_clutter_comes_first():
    cluttered, order = apply_random_transform(CLUTTER["floor"](BLOB))
    indices = np.argsort(order)[:642]
    actual = se.api.match(cluttered, BLOB, landmarks=np.column_stack([indices[:6], np.arange(6)]))
    assert np.mean(actual[indices] == np.arange(642)) > 0.99


def test_scale_of_a_pair_of_legs_is_estimated():
    heights = BODY.vertices[:, 2]
    legs, expected = select_faces(BODY, heights < heights.min() + 0.42 * np.ptp(heights))
    baseline = compute_error_metres(se.api.match(legs, TEMPLATE, "humans", units="m"), expected)
    actual = se.api.match(se.Shape(37 * legs.vertices, legs.faces), TEMPLATE, "humans")
    assert compute_error_metres(actual, expected) < min(1.5 * baseline, 0.03)


def test_descriptors_of_a_part_without_units_match_those_of_a_complete_shape():
    part, expected = derive_part(Cuts(removed=(0.6,)))
    actual = se.match.nearest_rows(*(se.api.describe(shape, "humans") for shape in (part, TEMPLATE)))
    assert compute_error_metres(actual, expected) < 0.03


def test_inside_out_sheet_matches():
    scan, expected = derive_part(RangeMaps(views=1))
    actual = se.api.match(se.Shape(scan.vertices, scan.faces[:, ::-1]), TEMPLATE, "humans")
    assert compute_error_metres(actual, expected) < 0.05


@pytest.mark.parametrize("options", [{}, {"units": "mm"}])
def test_scan_in_millimetres_matches_a_template_in_metres(options):
    scan, expected = derive_part(RangeMaps(views=1))
    scan = se.Shape(1000 * scan.vertices, scan.faces, viewpoint=1000 * scan.viewpoint)
    assert compute_error_metres(se.api.match(scan, TEMPLATE, "humans", **options), expected) < 0.05


def test_humans_rejects_another_kind_of_shape_even_if_both_are_equal(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_off(tmp_path / "blob.off", BLOB)
    output = run_cli("match blob.off blob.off --run humans --out map.txt", 1)
    assert "blob.off is not recognized as one human body" in " ".join(output.split())
    assert not (tmp_path / "map.txt").exists()


def test_humans_rejects_two_people_in_one_file():
    with pytest.raises(ShapeError, match="more than one human body"):
        se.api.match(add_neighbour(BODY, TEMPLATE), TEMPLATE, "humans")


def test_packaged_reference_has_the_descriptors_of_the_packaged_weights():
    body = next(iter(samples.load_bodies().values()))
    descriptors = se.api.describe(body, "humans")
    with np.load(samples.RUNS["humans"] / "reference.npz") as reference:
        stored = reference["descriptors"] / 127
    assert np.abs(descriptors[se.match.nearest_rows(stored, descriptors)] - stored).max() < 0.02


def test_quality_is_printed_and_separates_a_correct_map_from_a_wrong_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, shape in ("a", BODY), ("b", TEMPLATE), ("blob", BLOB):
        write_off(tmp_path / f"{name}.off", shape)
    assert 0.9 < run_cli("match a.off b.off --run humans --out map.txt --json")["quality"] <= 1
    assert 0 <= run_cli("match a.off b.off --run wks --out map.txt --json")["quality"] < 0.1
    assert "the map is probably wrong" in run_cli("match a.off blob.off --out map.txt")


def test_consistently_mirrored_map_has_low_quality():
    mirrored = se.Shape(BLOB.vertices * [-1, 1, 1], BLOB.faces[:, ::-1])
    result = se.api.match_with_quality(BLOB, mirrored, "wks")
    assert result.confidence.mean() > 0.99 and result.quality < 0.5


def test_good_match_of_complete_shapes_predicts_each_shape_once(blob_run, monkeypatch):
    calls, predict = [], type(blob_run.task).predict
    monkeypatch.setattr(type(blob_run.task), "predict", lambda *items: calls.append(1) or predict(*items))
    blob_run.match(BLOB, make_blob(21))
    assert len(calls) == 2


def copy_without_coverage(run, directory):
    """Return a copy of `run` with the settings.json of an earlier release."""
    path = shutil.copytree(run.directory, directory / "copy") / "settings.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), "coverage": None}))
    return path.parent


def test_part_is_rejected_by_a_run_trained_on_complete_shapes(blob_run, tmp_path):
    half = select_faces(BLOB, BLOB.vertices[:, 0] > 0)[0]
    for run in blob_run.directory, copy_without_coverage(blob_run, tmp_path):
        for shapes, options in ((half, BLOB), {}), ((BLOB, half), {}), ((half, BLOB), {"units": "m"}):
            with pytest.raises(ShapeError, match=r"only on complete shapes.*--augment"):
                se.api.match(*shapes, run, **options)


def test_complete_shape_with_a_small_hole_is_accepted_by_that_run(blob_run):
    actual = blob_run.match(se.Shape(BLOB.vertices, BLOB.faces[4:]), BLOB)
    assert np.median(np.linalg.norm(BLOB.vertices[actual] - BLOB.vertices, axis=1)) < 0.1


def test_monet_rejects_another_triangulation_but_not_another_vertex_order(blob_store, tmp_path):
    store = shutil.copytree(blob_store, tmp_path / "store")
    options = {"model": "monet", "inputs": ["hks:k=32"], "steps": 1, "refine": "none", "workers": 1}
    trained = se.api.train("blobs", tmp_path / "run", store=store, **options)
    remeshed = derive_shape(Remesh(vertices=(642,), style="irregular"), BLOB)
    for run in trained.directory, copy_without_coverage(trained, tmp_path):
        assert se.api.match(apply_random_transform(BLOB)[0], BLOB, run).shape == (642,)
        with pytest.raises(ShapeError, match=r"another triangulation.*--augment"):
            se.api.match(remeshed, BLOB, run)
