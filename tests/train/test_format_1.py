"""A run saved in format 1, which every later release must open. Never write its files again."""

from pathlib import Path

import numpy as np

import shape_engine as se
from shape_engine.train.runs.log import read_log

SAVED = Path(__file__).with_name("format-1")


def test_a_saved_run_opens_whole_and_gives_the_descriptors_that_it_gave():
    run = se.load_run(SAVED / "run", device="cpu")
    assert (run.settings.architecture.model, run.settings.task) == ("diffusion", "descriptor")
    assert (run.metrics["steps"], run.refinement) == (40, "none")
    assert [(source.dataset, source.weight) for source in run.config.sources] == [("blobs", 1)]
    assert read_log(run.directory)[-1]["loss"] == run.metrics["loss"]
    with np.load(SAVED / "described.npz") as saved:
        actual = run.describe(se.Shape(saved["vertices"], saved["faces"]))
        np.testing.assert_allclose(actual, saved["descriptors"], atol=1e-3)


def test_the_sources_of_an_augmented_run_get_their_weights():
    sources = se.load_run("humans", device="cpu").config.sources
    assert [(source.weight, source.augmented) for source in sources] == [(6, False), (1, True)]
