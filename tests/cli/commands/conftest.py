import shutil

import pytest

from shape_engine.store.store import open_store
from tests.support.stores import FORMAT_1


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return open_store(shutil.copytree(FORMAT_1, tmp_path / "shapes.store"))
