import json

import numpy as np
from click.testing import CliRunner
from PIL import Image

from shape_engine.cli.main import main
from shape_engine.samples import load_bodies


def test_demo_beats_wks_and_renders_its_match(tmp_path):
    result = CliRunner().invoke(main, ["demo", "--out", str(tmp_path), "--steps", "30", "--json"])
    assert result.exit_code == 0, result.output
    summary = json.loads(result.stdout)
    assert summary["pairs"] == 28
    assert summary["learned_error"] < summary["wks_error"] / 2
    pixels = np.asarray(Image.open(summary["picture"]).convert("RGB"), float)
    assert (np.ptp(pixels, axis=2) > 50).mean() > 0.05


def test_sample_bodies_are_in_metres():
    assert len(load_bodies()) == 40
    assert all(0.8 < np.ptp(body.vertices, axis=0).max() < 2.6 for body in load_bodies().values())
