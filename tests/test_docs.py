"""Each page's examples run in order, in a workspace of tiny shapes that has the files that they name."""

import os
import re
import shutil
import sys
from pathlib import Path

import dask
import numpy as np
import pytest
import trimesh
from distributed import LocalCluster
from PIL import Image

import shape_engine as se
from shape_engine import samples
from shape_engine.api.learning import train as train_module
from shape_engine.ingest import coordinator
from shape_engine.ingest.executor.cluster import Cluster
from shape_engine.samples import load_bodies
from tests.support.docs import (
    PAGES,
    ROOT,
    RUNNABLE,
    extract_prose,
    find_code_blocks,
    find_engine_commands,
    parse_command,
    run_block,
)
from tests.support.shapes import make_blob

_SUBDIVISIONS = 2
_FILES = {
    "meshes/pose{:02}.off": range(12),
    "scans/scan{}.off": range(12),
    "faust/tr_reg_{:03}.off": [*range(7), 90],
    "bodies/body_{:03}.ply": range(8),
    "my-scans/scan{}.ply": [0],
    "cats/cat{}.off": [0, 1],
    "dogs/dog{}.off": [0, 1],
    "cat{}.obj": ["", 0, 1],
    "blob{}.off": [0],
}


def parametrize_pages(pages):
    marks = {page: [pytest.mark.pyg] * ("from torch_geometric" in page.read_text()) for page in pages}
    return pytest.mark.parametrize(
        "page", [pytest.param(page, id=page.name, marks=marks[page]) for page in pages]
    )


@pytest.fixture(scope="module")
def reduced_settings(tmp_path_factory):
    """Two training steps, tiny sample bodies, and one Dask worker in this process for every command."""
    read_overrides = train_module.read_overrides

    def read_reduced_overrides(config, **options):
        refine = read_overrides(config, **options).get("refine", "none")
        return read_overrides(config, **options | {"steps": 2, "validations": 1, "refine": refine})

    bodies = {f"body_{number:03}": make_blob(number, _SUBDIVISIONS) for number in (0, 1, 80, 81, 90, 91)}
    loopback = dict.fromkeys(("dashboard_address", "worker_dashboard_address"), "127.0.0.1:0")
    loopback |= {"host": "127.0.0.1", "protocol": "tcp", "scheduler_kwargs": {"dashboard": False}}
    with (
        dask.config.set(temporary_directory=str(tmp_path_factory.mktemp("dask"))),
        LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **loopback) as shared,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setattr(coordinator, "Cluster", lambda *_: Cluster(scheduler=shared.scheduler_address))
        patch.setattr(train_module, "read_overrides", read_reduced_overrides)
        patch.setattr(samples, "load_bodies", lambda: bodies)
        yield


@pytest.fixture(scope="module")
def template(reduced_settings, tmp_path_factory):
    """Shape files; the datasets `faust` (tagged `v1`), `bodies` and `blobs`; and the run `runs/faust`."""
    root = tmp_path_factory.mktemp("manual")
    shapes = [make_blob(seed, _SUBDIVISIONS) for seed in range(12)]
    for pattern, numbers in _FILES.items():
        for number, shape in zip(numbers, shapes, strict=False):
            path = root / pattern.format(number)
            path.parent.mkdir(exist_ok=True)
            trimesh.Trimesh(shape.vertices, shape.faces, process=False).export(path)
    for scan in list(root.glob("scans/*")):
        np.savetxt(scan.with_suffix(".vts"), np.arange(len(shapes[0].vertices)) + 1, "%d")
    np.savetxt(root / "camera.txt", [[20, 0, 8], [0, 20, 8], [0, 0, 1]])
    Image.fromarray(np.full((16, 16), 900, np.uint16)).save(root / "depth.png")

    store = root / "shapes.store"
    for dataset in "faust", "bodies":
        names = sorted(path.stem for path in (root / dataset).iterdir())
        table = root / f"{dataset}.csv"
        table.write_text("name,class\n" + "".join(f"{name},{n % 2}\n" for n, name in enumerate(names)))
        options = {"labels": "identity", "split": "train=0:4,val=4:6,test=6:", "metadata": table}
        assert not se.api.ingest(root / dataset, dataset, store=store, models="default", **options).failures
    se.api.ingest(root / "blob0.off", "blobs", store=store)
    se.api.tag("faust", "v1", store=store)
    se.api.train("faust", root / "runs" / "faust", store=store)
    return root


def remove_store():
    shutil.rmtree("shapes.store")


def train_on_bodies():
    se.api.train("bodies", "runs/bodies")


def write_people():
    """`humans` rejects blobs. The name `load_bodies` was imported before `reduced_settings` patched it."""
    for name, body in zip(("ann.ply", "bob.ply"), load_bodies().values(), strict=False):
        trimesh.Trimesh(body.vertices, body.faces, process=False).export(name)


# What a page takes for granted, beyond the template.
_PAGE_SETUP = {
    "README.md": remove_store,
    "ingest.md": remove_store,
    "matching.md": write_people,
    "evaluation.md": train_on_bodies,
    "reports.md": train_on_bodies,
    "python.md": se.api.demo,
}


@parametrize_pages(
    [page for page in PAGES if any(block.language in RUNNABLE for block in find_code_blocks(page))]
)
def test_the_examples_run(page, template, tmp_path, monkeypatch, request):
    examples = [block for block in find_code_blocks(page) if block.language in RUNNABLE]
    monkeypatch.chdir(shutil.copytree(template, tmp_path / "workspace", copy_function=os.link))
    monkeypatch.setattr(sys, "path", [*sys.path, str(Path.cwd())])
    if buckets := set(re.findall(r"s3://([\w-]+)", "".join(block.code for block in examples))):
        request.getfixturevalue("s3_bucket")
        client = request.getfixturevalue("s3_server").create_client()
        for bucket in buckets:
            client.create_bucket(Bucket=bucket)
            client.upload_file("depth.png", bucket, "room/0001.png")
    _PAGE_SETUP.get(page.name, lambda: None)()
    namespace = {"__name__": "__main__"}
    for block in examples:
        if "from torch_geometric" in block.code:
            pytest.importorskip("torch_geometric")
        run_block(page, block, namespace)


@parametrize_pages(PAGES)
def test_what_cannot_run_here_parses(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for block in find_code_blocks(page):
        assert block.language not in ("bash", "shell", "py"), "use a language that is run, or console"
        for words in () if block.language in RUNNABLE else find_engine_commands(block.code):
            parse_command(words)


@parametrize_pages([*PAGES, ROOT / "CHANGELOG.md"])
def test_links_lead_somewhere(page):
    for target, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", extract_prose(page)):
        path = page.parent / target if target else page
        assert path.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.*)", extract_prose(path), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


def test_the_readme_lists_every_page():
    assert all(f"](docs/{page.name})" in PAGES[0].read_text() for page in PAGES[1:])
