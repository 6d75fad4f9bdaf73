"""Errors are measured on the files' own vertices."""

import numpy as np
import pytest

import shape_engine as se
from tests.support.shapes import concatenate_shapes, make_blob, make_sphere, write_off


def score_map(directory, shape, vertex_map, scheduler, **options):
    paths = [write_off(directory / f"{name}.off", shape) for name in "ab"]
    (directory / "maps").mkdir()
    np.savetxt(directory / "maps" / "b__a.txt", vertex_map, "%d")
    store = directory / "store"
    se.api.ingest(paths, "d", labels="identity", split="test=0:", store=store, scheduler=scheduler, **options)
    summary = se.api.evaluate(dataset="d", maps=directory / "maps", store=store).summary()
    return summary["exact"], summary["mean_geodesic_error"]


@pytest.mark.parametrize("is_cloud", [False, True])
def test_max_vertices_does_not_change_the_score_of_a_map(tmp_path, scheduler, is_cloud):
    blob = make_blob()
    neighbours = np.empty(len(blob.vertices), int)
    neighbours[blob.faces.ravel()] = blob.faces[:, [1, 2, 0]].ravel()
    shape = se.Shape(blob.vertices) if is_cloud else blob
    expected = score_map(tmp_path / "full", shape, neighbours, scheduler)
    actual = score_map(tmp_path / "reduced", shape, neighbours, scheduler, max_vertices=100)
    assert actual[0] == 0 and actual == pytest.approx(expected)


def test_wrong_match_on_a_removed_component_is_not_exact(tmp_path, scheduler):
    sphere = make_sphere(0)
    shape = concatenate_shapes(make_blob(), se.Shape(2 + 0.01 * sphere.vertices, sphere.faces))
    vertex_map = np.append(np.arange(642), 642 + np.roll(np.arange(12), 1))
    assert score_map(tmp_path, shape, vertex_map, scheduler)[0] == pytest.approx(642 / 654)
