import numpy as np

import shape_engine as se
from tests.support.command_line import run_cli
from tests.support.shapes import make_blob, write_off


def test_descriptors_are_written_to_exactly_the_requested_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_off(tmp_path / "a.off", make_blob(0, 2))
    summary = run_cli("describe a.off --run hks --out new/a.descriptors --json")
    expected = se.load_run("hks").describe("a.off")
    assert summary == {"out": "new/a.descriptors", "vertices": 162, "dimensions": expected.shape[1]}
    np.testing.assert_array_equal(np.load("new/a.descriptors"), expected)
    assert "--out is a.off, which is an input" in run_cli("describe a.off --run hks --out a.off", exit_code=2)
