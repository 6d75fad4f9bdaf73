import pytest

from tests.golden.conftest import scheduler as scheduler
from tests.support.workspace import Workspace


@pytest.fixture
def workspace(tmp_path, scheduler):
    return Workspace(tmp_path, scheduler)
