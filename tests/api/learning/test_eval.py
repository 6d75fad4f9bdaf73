import shutil
import subprocess
import sys
from itertools import combinations

import numpy as np
import pytest
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

import shape_engine as se
from shape_engine.errors import EngineError, ShapeError
from shape_engine.evaluation import map_scores
from shape_engine.evaluation.maps import can_evaluate_maps, get_candidate_refinements
from shape_engine.evaluation.registry import format_primary_metrics
from shape_engine.evaluation.retrieval import can_evaluate_retrieval
from shape_engine.ops.geometry.graphs import build_edge_graph
from shape_engine.ops.geometry.triangles import compute_triangle_areas
from shape_engine.train.runs.run import Run
from tests.support.blobs import SMALL
from tests.support.command_line import run_cli
from tests.support.shapes import apply_random_transform, make_blob, make_sphere, write_off

NAMES = ["s0", "s1", "s2"]
SYMMETRY_MAP = KDTree(make_sphere().vertices).query(make_sphere().vertices * [-1, 1, 1])[1]
LABELLED_VERTICES = np.random.default_rng(0).integers(642, size=400)
SHAPES, ORDERS = zip(
    *(apply_random_transform(make_blob(seed), seed, scale=3.0 + seed) for seed in range(3)), strict=True
)
# For each shape, the vertex index after shuffling of each vertex of the original blob.
INVERSE_ORDERS = [np.argsort(order) for order in ORDERS]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """The dataset `scans`: three shapes with shuffled vertex orders, with .vts and .sym.vts files."""
    directory = tmp_path_factory.mktemp("scans")
    for name, shape, inverse_order in zip(NAMES, SHAPES, INVERSE_ORDERS, strict=True):
        write_off(directory / "files" / f"{name}.off", shape)
        np.savetxt(directory / "files" / f"{name}.vts", 1 + inverse_order[LABELLED_VERTICES], "%d")
        np.savetxt(
            directory / "files" / f"{name}.sym.vts", 1 + inverse_order[SYMMETRY_MAP[LABELLED_VERTICES]], "%d"
        )
    se.api.ingest(
        directory / "files", "scans", store=directory / "store", labels="vts", split="test=0:3", workers=1
    )
    return directory / "store"


@pytest.fixture(scope="module")
def correspondence_run(blob_store, tmp_path_factory):
    settings = {"task": "correspondence", "steps": 40, "refine": "none", "validations": 1, **SMALL}
    return se.api.train("blobs", tmp_path_factory.mktemp("correspondence"), store=blob_store, **settings)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch, store):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ENGINE_STORE", str(store))
    (tmp_path / "maps").mkdir()
    save_maps(lambda a, b: INVERSE_ORDERS[a][ORDERS[b]])


def save_maps(make_map):
    for a, b in combinations(range(3), 2):
        np.savetxt(f"maps/s{b}__s{a}.txt", make_map(a, b), "%d")


def compute_distances(shape):
    """Return all edge-path distances and the square root of the area, in the file's units."""
    area = compute_triangle_areas(shape.vertices, shape.faces).sum()
    return dijkstra(build_edge_graph(shape.vertices, shape.faces)), area**0.5


@pytest.mark.parametrize("batch_vertex_count", [1, 10**6])
def test_map_file_scores_equal_all_pairs_dijkstra(monkeypatch, batch_vertex_count):
    monkeypatch.setattr(map_scores, "_BATCH_VERTEX_COUNT", batch_vertex_count)
    rng = np.random.default_rng(0)
    save_maps(
        lambda a, b: np.where(
            rng.random(642) < 0.5, INVERSE_ORDERS[a][ORDERS[b]], rng.integers(642, size=642)
        )
    )
    errors = []
    for a, b in combinations(range(3), 2):
        distances, sqrt_area = compute_distances(SHAPES[a])
        predicted = np.loadtxt(f"maps/s{b}__s{a}.txt", dtype=int)[INVERSE_ORDERS[b][LABELLED_VERTICES]]
        errors.append(
            [
                distances[predicted, INVERSE_ORDERS[a][true]] / sqrt_area
                for true in (LABELLED_VERTICES, SYMMETRY_MAP[LABELLED_VERTICES])
            ]
        )
    errors = np.array(errors)
    summary = run_cli("eval --dataset scans --maps maps --curves --json")
    assert summary["mean_geodesic_error"] == pytest.approx(100 * errors[:, 0].mean())
    assert summary["symmetric_geodesic_error"] == pytest.approx(100 * errors.min(axis=1).mean())
    assert summary["exact"] == pytest.approx((errors[:, 0] == 0).mean())
    assert summary["curves"]["princeton"]["symmetric"]["y"][40] == pytest.approx(
        (errors.min(axis=1) <= 0.1).mean(), abs=1e-6
    )
    exact = run_cli("eval --dataset scans --maps maps --geodesics exact --over diameter --pairs 1 --json")
    assert "exact geodesic" in exact["protocol"] and "diameter" in exact["protocol"] and exact["pairs"] == 1


def test_mirrored_map_has_zero_error_only_in_the_symmetric_setting():
    save_maps(lambda a, b: INVERSE_ORDERS[a][SYMMETRY_MAP[ORDERS[b]]])
    summary = run_cli("eval --dataset scans --maps maps --json")
    assert summary["symmetric_geodesic_error"] == 0 < 20 < summary["mean_geodesic_error"]


@pytest.mark.parametrize(
    "serialize",
    [
        lambda rows: "".join(f"{row:.18e}\n" for row in rows).encode(),
        lambda rows: ("\ufeffvertex\r\n" + "\r\n".join(map(str, rows)) + "\r\n\r\n").encode(),
        lambda rows: ",".join(map(str, rows)).encode(),
    ],
    ids=["savetxt", "spreadsheet", "one row"],
)
def test_common_map_file_layouts_are_read(tmp_path, serialize):
    (tmp_path / "maps/s1__s0.txt").write_bytes(serialize(INVERSE_ORDERS[0][ORDERS[1]].tolist()))
    assert run_cli("eval --dataset scans --maps maps --json")["exact"] == 1


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda rows: rows[:-1], "641 entries, but s1 has 642"),
        (lambda rows: rows + 1, "count vertices from 1, so give --base 1"),
        (lambda rows: np.minimum(rows + 1, 641), "count vertices from 1"),
        (lambda rows: np.where(rows == 5, -1, rows), "is -1, but the vertices of s0 run from 0 to 641"),
        (lambda rows: np.column_stack([rows, rows]), "2 numbers"),
        (lambda rows: rows / 2, "whole number"),
        (lambda rows: rows[:0], ""),
    ],
)
def test_invalid_map_error_names_the_file(corrupt, message):
    np.savetxt("maps/s1__s0.txt", corrupt(INVERSE_ORDERS[0][ORDERS[1]]), "%g")
    output = run_cli("eval --dataset scans --maps maps", exit_code=1)
    assert "s1__s0.txt: " in output and message in output


def test_one_based_maps_are_read_with_base_1():
    assert "give --base 0" in run_cli("eval --dataset scans --maps maps --base 1", exit_code=1)
    save_maps(lambda a, b: 1 + INVERSE_ORDERS[a][ORDERS[b]])
    assert run_cli("eval --dataset scans --maps maps --base 1 --json")["exact"] == 1


def test_missing_map_is_an_error_without_found(tmp_path):
    (tmp_path / "maps/s2__s0.txt").unlink()
    np.savetxt("maps/s0__s2.txt", INVERSE_ORDERS[2][ORDERS[0]], "%d")
    assert "s2__s0.txt is missing" in run_cli("eval --dataset scans --maps maps", exit_code=1)
    summary = run_cli("eval --dataset scans --maps maps --found --json")
    assert (summary["pairs"], summary["exact"]) == (3, 1) and "found" in summary["protocol"]


def test_scoring_saved_maps_does_not_import_torch():
    statement = "se.api.evaluate(None, 'scans', maps='maps')"
    script = f"import sys, shape_engine as se; {statement}; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"


def test_written_maps_have_the_same_score_when_read():
    written = run_cli("eval wks --dataset scans --maps written --refine fmap --curves --json")
    read = run_cli("eval --dataset scans --maps written --json")
    assert written["mean_geodesic_error"] == read["mean_geodesic_error"]
    unrefined = run_cli("eval wks --dataset scans --curves --json")
    assert (unrefined["refine"], written["refine"]) == ("none", "fmap")
    assert unrefined["mean_geodesic_error"] != written["mean_geodesic_error"]
    # Every vertex is sampled, so CMC at rank 1 equals the fraction of exact matches.
    assert unrefined["curves"]["cmc"]["asymmetric"]["y"][0] == pytest.approx(unrefined["exact"], abs=2e-3)
    assert set(unrefined["curves"]["roc"]) == {"asymmetric", "symmetric"}
    assert "curves" not in read


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("eval", "name a run"),
        ("eval wks", "--dataset"),
        ("eval wks --dataset scans --refine zoomot", "Did you mean 'zoomout'"),
        ("eval wks --dataset scans --task correspondence", "cannot do correspondence"),
        ("eval wks --dataset scans --task retrieval --maps out", "do not apply"),
        ("eval wks --dataset scans --maps maps --found", "--maps are written"),
        ("eval --dataset scans --maps maps --refine fmap", "need a run"),
        ("eval --dataset scans --maps maps --found --pairs 2", "--found cannot be combined with --pairs 2"),
        ("eval wks --dataset scans --within inf", "--within is inf"),
    ],
)
def test_invalid_arguments_are_usage_errors(command, message):
    assert message in run_cli(command, exit_code=2)


def test_labels_are_scored_on_the_reference_in_file_units(correspondence_run, blob_store):
    distances, sqrt_area = compute_distances(make_blob(0))
    blobs = se.open(blob_store).dataset("blobs")
    predicted = [
        correspondence_run.described(blobs[name]).labels.argmax(axis=1) for name in blobs.names("test")
    ]
    errors = distances[np.array(predicted), np.arange(642)]
    summary = run_cli(f"eval {correspondence_run.directory} --store {blob_store} --within 0.25 --json")
    metrics = summary["reference"]
    assert (metrics["shape"], metrics["shapes"]) == ("blob0", 3)
    assert 0 < metrics["exact"] < metrics["within"] < 1
    expected = [100 * errors.mean() / sqrt_area, (errors == 0).mean(), (errors <= 0.25).mean()]
    assert [metrics[key] for key in ("mean_geodesic_error", "exact", "within")] == pytest.approx(expected)
    refined = se.api.evaluate(correspondence_run, store=blob_store, refine="pmf", pairs=1).summary()
    assert refined["reference"]["exact"] > metrics["exact"]


def test_other_label_space_skips_only_the_reference_metrics(correspondence_run):
    summary = se.api.evaluate(correspondence_run, "scans").summary()
    assert summary["pairs"] == 3
    assert summary["reference"] == {
        "refused": "the run predicts the labels identity:blob0:642, but s0 has vts:s0:400"
    }
    assert "not scored: the run predicts" in run_cli(f"eval {correspondence_run.directory} --dataset scans")


def test_derived_shape_is_scored_at_one_vertex_for_each_label(store, tmp_path):
    store_copy = shutil.copytree(store, tmp_path / "copy")
    se.api.derive("remesh", "scans", "fine", ratio=2.0, store=store_copy, workers=1)
    source, target = (se.open(store_copy).dataset("fine")[f"s{index}_remesh_0"] for index in (1, 0))
    first_vertices = {
        label: vertex
        for vertex, label in zip(target.truth.vertices[::-1], target.truth.labels[::-1], strict=True)
    }
    labels, first = np.unique(source.truth.labels, return_index=True)
    assert len(labels) < len(source.truth.labels)
    vertex_map = np.zeros(len(source.shape.vertices), int)
    vertex_map[source.truth.vertices[first]] = [first_vertices[label] for label in labels]
    np.savetxt("maps/s1_remesh_0__s0_remesh_0.txt", vertex_map, "%d")
    result = se.api.evaluate(None, "fine", store=store_copy, maps="maps", found=True)
    assert (
        result.exact
        == np.mean(vertex_map[source.truth.vertices[first]] == [first_vertices[label] for label in labels])
        > 0.95
    )


def test_partial_shapes_find_their_reference_in_the_parent_dataset(
    correspondence_run, blob_store, tmp_path, monkeypatch
):
    store_copy = shutil.copytree(blob_store, tmp_path / "copy")
    se.api.derive("cuts", "blobs", "parts", store=store_copy, workers=1)
    result = se.api.evaluate(correspondence_run, "parts", store=store_copy)
    assert (result.reference["shape"], result.reference["shapes"], len(result.scores)) == ("blob0", 3, 6)
    assert result.score == result.reference["mean_geodesic_error"]

    def describe_only_partial(run, record, described=Run.described):
        if not record.entry.origin.get("partial"):
            raise ShapeError("this model reads only scans")
        return described(run, record)

    monkeypatch.setattr(Run, "described", describe_only_partial)
    partial_only = se.api.evaluate(correspondence_run, "parts", store=store_copy)
    assert partial_only.reference == result.reference
    assert "true labels" in partial_only.protocol and "true labels" not in result.protocol


def test_retrieval_is_scored_from_the_covariance_of_any_descriptor(blob_store):
    blobs, covariances = se.open(blob_store).dataset("blobs"), []
    for record in blobs.values():
        shape = record.shape
        areas = np.bincount(
            shape.faces.ravel(), np.repeat(compute_triangle_areas(shape.vertices, shape.faces), 3)
        )
        covariance = np.cov(record["hks"].values.T, aweights=areas, ddof=0).ravel()
        covariances.append(covariance / np.linalg.norm(covariance))
    # relevant[i, k] is whether the k-th nearest other shape has the class of shape i.
    order = KDTree(covariances).query(covariances, 12)[1]
    relevant = order[:, 1:] % 2 == order[:, :1] % 2
    expected = (np.cumsum(relevant, axis=1) / np.arange(1, 12))[relevant].mean()
    result = se.api.evaluate("hks", "blobs", store=blob_store, split="all", task="retrieval", curves=True)
    assert result.summary()["mean_average_precision"] == pytest.approx(expected) == 1 - result.score
    assert len(result.summary()["curves"]["precision_recall"]["y"]) == 21
    assert "12 in 2 classes" in run_cli(
        f"eval hks --dataset blobs --store {blob_store} --split all --task retrieval"
    )
    with pytest.raises(EngineError, match="--metadata"):
        se.api.evaluate("hks", "scans", task="retrieval")


def test_validation_helpers_report_what_a_split_supports(correspondence_run, blob_store, store):
    blobs, scans = se.open(blob_store).dataset("blobs"), se.open(store).dataset("scans")
    assert can_evaluate_maps(blobs, "val") and can_evaluate_retrieval(blobs, "val")
    assert not can_evaluate_maps(scans, "val") and not can_evaluate_retrieval(scans, "test")
    expected = ["none", "fmap", "zoomout", "pmf", "repair"]
    assert get_candidate_refinements(se.load_run("wks"), blobs, "val") == expected
    assert get_candidate_refinements(correspondence_run, blobs, "val") == [*expected, "regularised"]


def test_primary_metric_is_formatted_from_a_stored_summary():
    assert format_primary_metrics({"mean_geodesic_error": 1.5, "exact": 0}) == {
        "Mean geodesic error (x100)": "1.500"
    }
    assert format_primary_metrics({"mean_average_precision": 0.0}) == {"Mean average precision": "0.000"}
