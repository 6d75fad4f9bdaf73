import json
import re
import subprocess
import sys

import numpy as np
from click.testing import CliRunner

import shape_engine as se
from shape_engine import api
from shape_engine.cli.main import main
from shape_engine.ops.core.registry import load_registry
from tests.support.clusters import ENGINE, ROOT
from tests.support.shapes import make_sphere, write_off

OPERATOR_DOCS = (ROOT / "docs" / "operators.md").read_text()


def invoke_ops(*arguments):
    return CliRunner().invoke(main, ["ops", *arguments])


def test_listing_has_every_kind_with_its_defaults():
    output = invoke_ops().stdout
    assert re.findall(r"^([a-z\d-]+)  \S", output, re.MULTILINE) == list(load_registry())
    assert "alpha=10  angles=8  k=64" in output


def test_single_kind_is_described_in_detail():
    assert "heat|curvature|edge" in invoke_ops("charts").stdout
    (shot,) = json.loads(invoke_ops("shot", "--json").stdout)
    assert shot["parameters"][0] == {
        "name": "radius",
        "default": 0.06,
        "meaning": "the radius of the ball, in units",
        "choices": [],
    }
    mistyped = invoke_ops("chart")
    assert (mistyped.exit_code, "Did you mean 'charts'" in mistyped.stderr) == (2, True)


def test_docs_name_every_operator_parameter_and_field():
    words = set(re.findall(r"[\w-]+", " ".join(re.findall(r"`([^`\n]+)`", OPERATOR_DOCS))))
    for operator in api.ops():
        assert {operator.kind, *operator.fields, *(item.name for item in operator.parameters)} <= words


def test_parsing_a_spec_imports_no_heavy_library():
    script = "import sys, shape_engine as se; se.ops.parse_spec('hks'); print(*sys.modules)"
    modules = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout.split()
    assert not {"numba", "igl", "pyvista", "torch"} & set(modules)


def test_documented_custom_operator_is_computed_stored_reused_and_exported(tmp_path):
    (source,) = re.findall(r"```python\n(# my_ops\.py\n.*?)```", OPERATOR_DOCS, re.DOTALL)
    (tmp_path / "my_ops.py").write_text(source)
    write_off(tmp_path / "ball.off", make_sphere())

    def run_engine(*arguments):
        options = ["--dataset", "d", "--op", "my_ops.Roughness:time=0.02", "--json"]
        process = subprocess.run(
            [*ENGINE, *arguments, *options], cwd=tmp_path, capture_output=True, text=True, check=False
        )
        assert process.returncode == 0, process.stderr
        return json.loads(process.stdout)

    assert run_engine("ingest", "ball.off", "--workers", "1")["computed"] == 4
    assert run_engine("compute")["computed"] == 0
    run_engine("export", "--out", "out")
    # Heat shrinks a sphere of unit area by exp(-8 pi t).
    radius = 1 / np.sqrt(4 * np.pi)
    actual = np.load(tmp_path / "out" / "ball.npz")["roughness_values"]
    np.testing.assert_allclose(actual, np.full((642, 1), radius * (1 - np.exp(-8 * np.pi * 0.02))), rtol=0.01)
    assert any(
        spec_string.startswith("my_ops.")
        for spec_string in se.open(tmp_path / "shapes.store").dataset("d")["ball"]
    )
