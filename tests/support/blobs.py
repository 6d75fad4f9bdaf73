"""A small labelled dataset and a run trained on it, made once for the tests that share them."""

import subprocess
import sys

import pytest

import shape_engine as se
from tests.support.shapes import make_blob, write_off

SMALL_OPERATORS = {"spectra": "anisotropic:angles=4,k=16"}
SMALL = {"network": {"width": 32, "hidden": 32, "blocks": 2}, "operators": SMALL_OPERATORS, "points": 256}
SMALL_TOML = """
points = 256
refine = "none"
[network]
width = 32
hidden = 32
blocks = 2
[operators]
spectra = "anisotropic:angles=4,k=16"
"""


def start_engine(*arguments, launcher=(), **options):
    """The command in a process of its own."""
    command = [sys.executable, *launcher, "-m", "shape_engine", *map(str, arguments)]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True, **options)


@pytest.fixture(scope="session")
def blob_files(tmp_path_factory):
    directory = tmp_path_factory.mktemp("blobs")
    return [write_off(directory / f"blob{seed}.off", make_blob(seed)) for seed in range(12)]


@pytest.fixture(scope="session")
def blob_store(blob_files, tmp_path_factory):
    """The dataset `blobs`: 6 training, 3 validation and 3 test shapes of two classes."""
    directory = tmp_path_factory.mktemp("blob-store")
    table = directory / "classes.csv"
    table.write_text("name,class\n" + "".join(f"blob{seed},{seed % 2}\n" for seed in range(12)))
    report = se.api.ingest(
        blob_files,
        "blobs",
        store=directory / "shapes.store",
        labels="identity",
        split="train=0:6,val=6:9,test=9:12",
        metadata=table,
        ops=["hks", "wks", "relief", "gradient", *SMALL_OPERATORS.values(), "samples:count=512"],
        workers=1,
    )
    assert not report.failures
    return directory / "shapes.store"


@pytest.fixture(scope="session")
def blob_run(blob_store, tmp_path_factory):
    return se.api.train(
        "blobs", tmp_path_factory.mktemp("blob-run"), store=blob_store, steps=60, refine="none", **SMALL
    )
