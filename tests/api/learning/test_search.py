import json
import shutil

import shape_engine as se
from shape_engine.train.runs.run import Run
from tests.support.command_line import run_cli
from tests.support.shapes import apply_random_transform, make_blob, write_off


def test_search_finds_a_transformed_shape_by_its_spectrum(blob_store, tmp_path):
    query = write_off(tmp_path / "query.off", apply_random_transform(make_blob(1), 7, scale=0.01)[0])
    hits = run_cli(f"search {query} --store {blob_store} --top 2 --json")
    assert len(hits) == 2 and hits[0]["name"] == "blob1" and hits[0]["distance"] < 1e-3 < hits[1]["distance"]


def test_search_with_a_run_describes_the_dataset_once(blob_run, blob_store, tmp_path, monkeypatch):
    run = shutil.copytree(blob_run.directory, tmp_path / "run")
    query, calls = apply_random_transform(make_blob(4), scale=5.0)[0], []
    hits = se.api.search(query, run, store=blob_store, top=3)
    assert (hits[0].name, hits[0].category) == ("blob4", "0")
    monkeypatch.setattr(
        Run,
        "described",
        lambda run, shape, original=Run.described: calls.append(shape) or original(run, shape),
    )
    assert se.api.search(query, run, store=blob_store, top=3) == hits and len(calls) == 1
    (cache_path,) = (run / "search").iterdir()
    cache_path.write_bytes(cache_path.read_bytes()[:200])
    assert se.api.search(query, run, store=blob_store, top=3) == hits


def test_search_writes_nothing_into_a_packaged_run(blob_run, blob_store, tmp_path):
    run = shutil.copytree(blob_run.directory, tmp_path / "packaged")
    settings = json.loads((run / "settings.json").read_text())
    (run / "settings.json").write_text(json.dumps(settings | {"store": None}))
    assert se.api.search(make_blob(4), run, "blobs", store=blob_store, top=1)[0].name == "blob4"
    assert not (run / "search").exists()
