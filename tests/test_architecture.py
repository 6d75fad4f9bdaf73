"""The rules that docs/architecture.md states."""

import ast
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from graphlib import TopologicalSorter

import grimp
import trimesh

from shape_engine import samples
from tests.support.docs import ROOT, find_code_blocks
from tests.support.shapes import make_blob, write_off

PACKAGE = ROOT / "shape_engine"
POSIX_MODULES = {"fcntl", "grp", "posix", "pty", "pwd", "resource", "termios", "tty"}
MAX_MODULES_PER_DIRECTORY = 20
# As on Windows, where neither module exists. Every child process imports this file too. Dask's dependencies
# locket and psutil need them on Linux, and have other implementations on Windows.
SITE_CUSTOMIZATION = """
import sys

import locket, psutil

sys.modules["fcntl"] = sys.modules["resource"] = None
"""
NEW_OPERATOR = """
from dataclasses import dataclass

from ...core.result import Field
from ...core.spec import Spec


@dataclass(frozen=True)
class Radius(Spec[Field]):
    kind = "radius"

    def compute(self, surface):
        return Field(((surface.vertices - surface.vertices.mean(axis=0)) ** 2).sum(axis=1, keepdims=True))
"""
NEW_MODEL = """
from torch import nn

from .batched import BatchedNetwork, select_rows
from .features import concatenate_features
from .tensors import to_tensor


class MyNetwork(BatchedNetwork):
    def __init__(self, specs, channels, *, outputs=4):
        super().__init__()
        self.outputs, self.linear = outputs, nn.Linear(channels, outputs)

    @classmethod
    def inputs(cls, results):
        return {"features": to_tensor(concatenate_features(results))}

    def compute_features(self, inputs, rows):
        return self.linear(select_rows(inputs["features"], rows))
"""
USE_EXTENSIONS = """
import shape_engine as se

if __name__ == "__main__":
    se.api.ingest("meshes", "blobs", labels="identity", split="train=0:2,test=2:", models="mine", workers=1)
    se.api.train("blobs", "run", model="mine", task="directed", inputs=["hks", "radius"], steps=3, workers=1)
    print(se.__file__, type(se.load_run("run").task).__name__, se.api.evaluate("run").summary()["pairs"])
"""


def test_no_module_is_part_of_an_import_cycle():
    graph = grimp.build_graph("shape_engine", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    # A cycle raises an error that lists its modules.
    assert len(list(TopologicalSorter(imports).static_order())) == len(graph.modules) > 100


def test_no_directory_has_too_many_modules():
    paths = (path for name in ("shape_engine", "tests", "benchmarks") for path in (ROOT / name).rglob("*.py"))
    counts = Counter(path.parent for path in paths if path.stem != "__init__")
    assert {
        directory: count for directory, count in counts.items() if count > MAX_MODULES_PER_DIRECTORY
    } == {}


def test_no_module_imports_a_posix_only_module_at_its_top():
    for path in PACKAGE.rglob("*.py"):
        statements = ast.parse(path.read_bytes()).body
        names = {alias.name for node in statements if isinstance(node, ast.Import) for alias in node.names}
        names |= {node.module for node in statements if isinstance(node, ast.ImportFrom) and not node.level}
        assert not names & POSIX_MODULES, path


def test_the_demo_runs_without_fcntl_and_resource_and_with_spawned_workers(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(SITE_CUSTOMIZATION)
    # The demo keeps bodies that are already there, and small ones make it quick.
    for index, name in enumerate(samples.load_bodies()):
        shape = make_blob(index, 2)
        (tmp_path / "demo" / "bodies").mkdir(parents=True, exist_ok=True)
        trimesh.Trimesh(shape.vertices, shape.faces, process=False).export(
            tmp_path / f"demo/bodies/{name}.ply"
        )
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(tmp_path), str(ROOT)]),
        "DASK_DISTRIBUTED__WORKER__MULTIPROCESSING_METHOD": "spawn",
    }
    options = {"cwd": tmp_path, "env": environment, "capture_output": True, "text": True}
    assert subprocess.run([sys.executable, "-c", "import fcntl"], **options).returncode == 1
    result = subprocess.run([sys.executable, "-m", "shape_engine", "demo", "--steps=5", "--debug"], **options)
    assert result.returncode == 0, result.stderr
    assert (tmp_path / "demo" / "match.png").read_bytes().startswith(b"\x89PNG")


def test_an_operator_a_model_and_a_task_each_take_one_module_and_at_most_one_line(tmp_path):
    package = shutil.copytree(PACKAGE, tmp_path / "shape_engine")
    preset_line, task = (block.code for block in find_code_blocks(ROOT / "docs" / "architecture.md"))
    (package / "ops/operators/descriptors/radius.py").write_text(NEW_OPERATOR)
    (package / "train/models/mine.py").write_text(NEW_MODEL)
    (package / "train/tasks/directed.py").write_text(f"from .descriptor import DescriptorTask\n{task}")
    presets = package / "train/config/presets.py"
    source = presets.read_text().replace("PRESETS = {\n", f"PRESETS = {{\n{preset_line}")
    presets.write_text(re.sub(r"(?m)^(TASKS = \(.*)\)$", r'\1, "directed")', source))
    for seed in range(4):
        write_off(tmp_path / "meshes" / f"{seed}.off", make_blob(seed, 2))
    (tmp_path / "use.py").write_text(USE_EXTENSIONS)
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    output = subprocess.check_output([sys.executable, "use.py"], cwd=tmp_path, env=environment, text=True)
    assert output.split() == [str(package / "__init__.py"), "DirectedTask", "1"]
