import base64
import csv
import json
import zlib
from xml.etree import ElementTree

import numpy as np
import pytest
from click.testing import CliRunner

import shape_engine as se
from shape_engine.cli.main import main
from shape_engine.evaluation.result import Column, CurvePlot, EvaluationResult, MetricTable
from shape_engine.report.html import viewer_data
from shape_engine.train.runs.run import Run
from tests.support.blobs import SMALL
from tests.support.browser import launch_browser, needs_chromium
from tests.support.shapes import make_blob, write_off

NAMES = ["=1+1", "<img src=x onerror=alert(1)>", "a<!--<script>&amp;$x^$\"'", "猫"]
RUN_NAME = "_$\\bad$<b>"
CANVAS_IMAGE = "document.querySelectorAll('#{}-viewer canvas')[{}].toDataURL()"


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Four shapes whose names need escaping. One is a point cloud, and all exceed the page's vertex limit."""
    directory = tmp_path_factory.mktemp("report")
    for seed, name in enumerate(NAMES):
        write_off(
            directory / "files" / f"{name}.off", make_blob(seed) if seed else se.Shape(make_blob().vertices)
        )
    with (directory / "classes.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("name", "class"), *zip(NAMES, ["@a", "@a", "<i>", "<i>"], strict=True)])
    options = {"labels": "identity", "metadata": directory / "classes.csv", "workers": 1}
    se.api.ingest(directory / "files", "odd", store=directory / "store", **options)
    return directory


@pytest.fixture(scope="module")
def runs(directory):
    train_options = {"store": directory / "store", "steps": 12, "refine": "none", "workers": 1}
    return [
        se.api.train("odd", directory / RUN_NAME, **train_options, **SMALL),
        se.api.train("odd", directory / "labels", task="correspondence", **train_options, **SMALL),
        se.api.train("odd", directory / "classes", task="retrieval", **train_options, **SMALL),
    ]


@pytest.fixture(scope="module")
def report_paths(directory, runs):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(viewer_data, "_MAX_VERTICES", 500)
        return se.api.report(
            [*runs, "wks"], directory / "out" / "page.html", split="all", store=directory / "store"
        )


@pytest.fixture(scope="module")
def page(report_paths, tmp_path_factory):
    with launch_browser(tmp_path_factory.mktemp("profile")) as page:
        page.open(report_paths.page)
        yield page
        assert not page.get_events("Runtime.exceptionThrown")


def test_plots_are_saved_with_every_run_that_has_the_curve(report_paths):
    texts = {
        path.stem: {"".join(node.itertext()) for node in ElementTree.parse(path).iterfind(".//{*}text")}
        for path in report_paths.files
        if path.suffix == ".svg"
    }
    labels = {RUN_NAME, "labels", "classes", "wks"}
    assert {name: text & labels for name, text in texts.items()} == {
        "princeton-asymmetric": {RUN_NAME, "labels", "wks"},
        "cmc-asymmetric": {RUN_NAME, "wks"},
        "roc-asymmetric": {RUN_NAME, "wks"},
        "reference-asymmetric": {"labels"},
        "precision-recall": {"classes"},
        "loss": {RUN_NAME, "labels", "classes"},
    }


def test_metric_that_no_run_has_gets_no_column(report_paths):
    html = report_paths.page.read_text("utf-8")
    assert ">Exact</th>" in html and ">Symmetric</th>" not in html


def test_names_are_escaped_against_csv_injection(report_paths):
    cells = set()
    for path in report_paths.files[-2:]:
        with path.open(encoding="utf-8-sig", newline="") as file:
            cells |= {cell for row in csv.reader(file) for cell in row}
    assert {"'=1+1", "'@a", *NAMES[1:]} <= cells
    assert not any(cell.startswith(("=", "@")) for cell in cells)


def test_command_reports_a_training_free_model(directory, tmp_path):
    arguments = ["report", "hks", "--dataset", "odd", "--store", str(directory / "store"), "--split", "all"]
    result = CliRunner().invoke(
        main, [*arguments, "--pairs", "1", "--out", str(tmp_path / "a.html"), "--json"]
    )
    assert result.exit_code == 0, result.output
    assert all((tmp_path / "a-files" / name).exists() for name in json.loads(result.stdout)["files"])
    assert CliRunner().invoke(main, [*arguments, "--out", str(tmp_path / "mesh.off")]).exit_code == 2


def decode_points(data, mesh):
    content = zlib.decompress(base64.b64decode(data["arrays"][mesh["points"]["index"]]))
    deltas = np.frombuffer(np.frombuffer(content, np.uint8).reshape(2, -1).T.tobytes(), "<i2")
    return deltas.reshape(3, -1).cumsum(axis=1).T


def test_matched_shapes_are_rotated_alike(tmp_path):
    blob = make_blob(0, 2)
    write_off(tmp_path / "files/a.off", blob)
    write_off(tmp_path / "files/b.off", se.Shape(blob.vertices[:, [1, 2, 0]], blob.faces))
    se.api.ingest(tmp_path / "files", "pair", store=tmp_path / "store", labels="identity", workers=1)
    paths = se.api.report("hks", tmp_path / "a.html", dataset="pair", split="all", store=tmp_path / "store")
    data = json.loads(paths.page.read_text("utf-8").partition('id="data">')[2].partition("</script>")[0])
    target, source = (decode_points(data, mesh) for mesh in data["matches"][0]["shapes"])
    np.testing.assert_allclose(source, target, atol=1)


class AccuracyResult(EvaluationResult):
    """The result of a task for which the CLI and the report have no specific code."""

    primary_metric = Column("Accuracy", "accuracy", ".1%")
    metric_tables = (MetricTable("Segments", "Measured {protocol}", [Column("Accuracy", "accuracy", ".1%")]),)
    plots = (CurvePlot("coverage", ("Segments", ""), "Coverage", "curves.coverage", {}),)
    item_name = "shapes"
    item_columns = Column("Shape", "shape"), Column("IoU", "iou", ".2f")
    score = 0.25

    def summary(self):
        return {"accuracy": 0.75, "curves": {"coverage": {"x": [0, 1], "y": [0, 1]}}, **self.provenance}

    def format_lines(self):
        yield "Accuracy", "75.0%"

    def get_item_rows(self):
        return [{"shape": "chair", "iou": 0.5}]


def test_a_new_result_type_is_printed_and_reported_without_registration(directory, tmp_path, monkeypatch):
    monkeypatch.setattr(
        Run, "evaluate", lambda _, dataset, options: AccuracyResult(dataset, "all", "by area")
    )
    output = (
        CliRunner()
        .invoke(main, ["eval", "hks", "--dataset", "odd", "--store", str(directory / "store")])
        .stdout
    )
    assert output.split() == ["Accuracy", "75.0%"]
    paths = se.api.report("hks", tmp_path / "a.html", dataset="odd", store=directory / "store")
    assert [path.name for path in paths.files] == ["coverage.svg", "shapes.csv"]
    assert paths.files[1].read_text("utf-8-sig").split() == ['"run","shape","iou"', '"hks","chair",0.5']
    html = paths.page.read_text("utf-8")
    for expected in ">Segments<", ">75.0%<", ">Measured by area.<", ">chair<", ">0.50<":
        assert expected in html


def test_descriptors_are_reduced_without_changing_their_distances():
    rng = np.random.default_rng(0)
    rows = 100 + rng.normal(size=(400, 5)) @ rng.normal(size=(5, 80))
    reduced, variance_fraction = viewer_data._reduce_descriptors(rows)
    before, after = (np.linalg.norm(table - table[0], axis=1) for table in (rows, reduced))
    assert reduced.shape[1] == 5 and variance_fraction == pytest.approx(1)
    np.testing.assert_allclose(after / after.max(), before / before.max(), atol=0.01)


@needs_chromium
def test_page_shows_metrics_as_text_and_makes_no_requests(page, report_paths, runs, directory):
    text = page.evaluate("document.querySelector('main').innerText")
    summary = se.api.evaluate(runs[0], split="all", store=directory / "store").summary()
    for expected in (
        *NAMES,
        RUN_NAME,
        f"{summary['mean_geodesic_error']:.2f}",
        summary["protocol"],
        summary["commit"][:12],
    ):
        assert expected in text
    assert page.evaluate("document.images.length") == 0
    requested = {event["request"]["url"] for event in page.get_events("Network.requestWillBeSent")}
    assert requested == {report_paths.page.resolve().as_uri()}
    assert not page.get_events("Log.entryAdded")


@needs_chromium
def test_both_shapes_rotate_on_drag_and_every_mode_renders(page):
    before = [page.evaluate(CANVAS_IMAGE.format("match", side)) for side in (0, 1)]
    page.drag("#match-viewer canvas", 60, 20)
    assert all(page.evaluate(CANVAS_IMAGE.format("match", side)) != before[side] for side in (0, 1))
    images = set()
    for button in "[value=Colours]", "[value=Texture]", "[value=Error]":
        page.click(f"#match-viewer button{button}")
        images.add(page.evaluate(CANVAS_IMAGE.format("match", 1)))
    assert len(images) == 3


@needs_chromium
def test_each_worst_pair_opens_in_the_viewer(page):
    results = page.evaluate("""[...document.querySelectorAll('#worst button')].map((button) => {
        button.click();
        const [source, target] = button.closest('tr').cells;
        const captions = [...document.querySelectorAll('#match-viewer figcaption b')];
        const coverage = [...document.querySelectorAll('#match-viewer canvas')].map((canvas) => {
            const { data } = canvas.getContext('2d').getImageData(0, canvas.height / 2, canvas.width, 1);
            return data.filter((value, i) => i % 4 === 3 && value).length / canvas.width;
        });
        const hasName = (cell, side) => captions[side].innerText.startsWith(cell.innerText);
        return [[target, source].every(hasName), coverage];
    })""")
    assert len(results) == 9
    assert all(has_names and 0.1 < min(coverage) <= max(coverage) < 0.95 for has_names, coverage in results)


@needs_chromium
def test_click_selects_the_query_point_of_the_similarity_map(page):
    before = page.evaluate(CANVAS_IMAGE.format("similarity", 0))
    page.click("#similarity-viewer figure:last-child canvas")
    assert page.evaluate(CANVAS_IMAGE.format("similarity", 0)) != before
    assert "the selected point" in page.evaluate(
        "document.querySelectorAll('#similarity-viewer figcaption')[1].innerText"
    )
    canvas_sum, centre_sum = page.evaluate("""[400, 60].map((size) => {
        const canvas = document.querySelectorAll('#similarity-viewer canvas')[1];
        const corner = [(canvas.width - size) / 2, (canvas.height - size) / 2];
        const { data } = canvas.getContext('2d').getImageData(...corner, size, size);
        return data.reduce((sum, value, i) => sum + [-value, 0, value, 0][i % 4], 0);
    })""")
    # Each sum is blue minus red: positive near the selected point, and negative over the canvas.
    assert centre_sum > 0 > canvas_sum
