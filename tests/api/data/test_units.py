"""Physical units are separate from the characteristic length, at ingest and in a run."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import shape_engine as se
from shape_engine.ops import Placement
from shape_engine.samples import load_bodies
from tests.support.shapes import make_blob, make_rectangle, write_off

DESCRIPTORS = "hks:k=32", "wks:k=32", "relief"
TRAINING = {"model": "stack", "inputs": ["wks:k=32"], "steps": 2, "refine": "none", "points": 64}
# The factor on a blob's coordinates, and their units: objects of about 1 mm, 23 mm, 2 m and 100 m.
SIZES = [(0.5, "mm"), (11.5, "mm"), (1.0, "m"), (5000.0, "cm")]


def make_whole(factor=1.0, seed=0):
    blob = make_blob(seed)
    return se.Shape(factor * blob.vertices, blob.faces)


def make_half(factor=1.0, seed=0):
    whole = make_whole(factor, seed)
    return se.Shape(whole.vertices, whole.faces[whole.vertices[whole.faces, 0].mean(axis=1) > 0])


@pytest.fixture
def ingest(tmp_path, scheduler):
    def ingest_shapes(dataset, shapes, **options):
        paths = [write_off(tmp_path / dataset / f"{name}.off", shape) for name, shape in shapes.items()]
        report = se.api.ingest(paths, dataset, store=tmp_path / "store", scheduler=scheduler, **options)
        assert not report.failures
        return se.open(tmp_path / "store").dataset(dataset)

    return ingest_shapes


@pytest.fixture
def train(tmp_path, scheduler):
    return partial(
        se.api.train, out=tmp_path / "run", store=tmp_path / "store", scheduler=scheduler, **TRAINING
    )


def assert_same_descriptors(actual, expected):
    for spec in DESCRIPTORS:
        values = expected[spec].values
        np.testing.assert_allclose(actual[spec].values, values, atol=1e-3 * abs(values).max())


@pytest.mark.parametrize(("factor", "units"), SIZES)
def test_units_do_not_change_the_descriptors_of_complete_and_derived_shapes(
    ingest, tmp_path, scheduler, factor, units
):
    expected = ingest("plain", {"blob": make_whole()}, ops=DESCRIPTORS)
    actual = ingest("declared", {"blob": make_whole(factor)}, units=units, ops=DESCRIPTORS)
    assert_same_descriptors(actual["blob"], expected["blob"])
    metres = {"mm": 0.001, "cm": 0.01, "m": 1}[units]
    np.testing.assert_allclose(actual["blob"]["surface"].vertices, metres * make_whole(factor).vertices)
    store = se.open(tmp_path / "store")
    for kind in "cuts", "noise":
        for parent in "plain", "declared":
            se.api.derive(kind, parent, f"{parent}-{kind}", ops=DESCRIPTORS, store=store, scheduler=scheduler)
        assert_same_descriptors(
            *(store.dataset(f"{parent}-{kind}")[f"blob_{kind}_0"] for parent in ("declared", "plain"))
        )


@pytest.mark.parametrize(
    ("factor", "options"), [*((f, {"units": u}) for f, u in SIZES), (1, {"scale": 1000})]
)
def test_partial_file_takes_the_length_of_the_complete_shapes(ingest, factor, options):
    whole_size = se.compute(make_whole(), "surface").unit
    expected = se.ops.Operators(make_half(), Placement(1.0, whole_size))
    dataset = ingest(
        "d", {"half": make_half(factor), "whole": make_whole(factor)}, ops=DESCRIPTORS, **options
    )
    assert_same_descriptors(dataset["half"], expected)
    assert_same_descriptors(dataset["whole"], se.ops.Operators(make_whole()))
    assert ingest("d", {"half": make_half(factor)}, **options).commit == dataset.commit
    assert_same_descriptors(
        ingest("d", {"later": make_half(factor)}, ops=DESCRIPTORS, **options)["later"], expected
    )


def test_closed_shapes_and_open_complete_shapes_keep_their_own_lengths(ingest):
    closed = ingest("closed", {"large": make_whole(20), "small": make_whole(9)}, units="mm")
    sheets = ingest("sheets", {"large": make_rectangle(20, 20), "small": make_rectangle(20, 17)}, units="mm")
    for record in *closed.values(), *sheets.values():
        assert record["surface"].unit == pytest.approx(record["surface"].area ** 0.5)


def test_scans_of_a_small_object_share_a_length_of_its_size(tmp_path, scheduler):
    for name, side in ("near", 20), ("far", 16):
        rows, columns = np.mgrid[:side, :side]
        np.save(tmp_path / f"{name}.npy", np.dstack([columns, rows, 50 + np.sin(rows / 5)]))
    se.api.ingest(
        sorted(tmp_path.glob("*.npy")), "d", units="mm", store=tmp_path / "store", scheduler=scheduler
    )
    near, far = (se.open(tmp_path / "store").dataset("d")[name]["surface"] for name in ("near", "far"))
    assert far.unit == near.unit == pytest.approx(near.area**0.5)


def test_dataset_with_a_length_of_one_metre_keeps_it_and_is_not_trained_on(
    ingest, train, tmp_path, scheduler
):
    shapes = {f"blob{seed}": make_whole(11.5, seed) for seed in range(2)}
    dataset = ingest("d", shapes, units="mm", labels="identity")
    # The placement that the first release stored for these options.
    updates = dict.fromkeys(shapes, lambda entry: replace(entry, placement=Placement(0.001), operators={}))
    dataset.store.commit("d", updates, message="Use a characteristic length of 1 m")
    se.api.compute("d", ops=["laplacian"], store=dataset.store, scheduler=scheduler)
    assert dataset.store.dataset("d").commit == ingest("d", shapes, units="mm").commit
    shapes["blob2"] = make_whole(11.5, 2)
    assert {record.placement for record in ingest("d", shapes).values()} == {Placement(0.001)}
    with pytest.raises(se.EngineError, match=r'0\.03\d* times their characteristic length.*`scale="area"`'):
        train("d")
    ingest("d", shapes, scale="area", units="mm")
    assert train("d").config.normalization.units == "mm"


@pytest.mark.parametrize("options", [{}, {"units": "mm"}, {"units": "mm", "scale": "area"}])
def test_units_do_not_change_the_descriptors_of_a_run(ingest, train, tmp_path, options):
    ingest("d", {f"blob{seed}": make_whole(11.5, seed) for seed in range(2)}, labels="identity", **options)
    train("d")
    run = se.load_run(tmp_path / "run")
    expected = run.describe(make_whole(11.5, 5))
    for factor, units in SIZES:
        np.testing.assert_allclose(run.describe(make_whole(factor, 5), units=units), expected, atol=1e-3)
    whole_size = se.compute(make_whole(11.5), "surface").unit
    # Only a run that recorded its training files' units can convert from other units.
    for factor, units in [(11.5, "mm"), *([(1.15, "cm"), (0.0115, "m")] if options else [])]:
        surface = run.described(make_half(factor), units=units).surface
        assert surface.unit / surface.scale * 11.5 / factor == pytest.approx(whole_size, rel=0.02)


def test_packaged_run_sizes_a_part_by_its_units_and_a_complete_body_by_its_area():
    run, body = se.load_run("humans", device="cpu"), next(iter(load_bodies().values()))
    heights = body.vertices[body.faces, 2].mean(axis=1)
    legs = se.Shape(1000 * body.vertices, body.faces[heights < np.quantile(heights, 0.3)])
    normalization = run.config.normalization
    assert normalization.get_placement(legs, units="mm") == Placement(0.001 * normalization.factor, 1.0)
    assert normalization.get_placement(body, units="mm") == normalization.get_placement(body)
