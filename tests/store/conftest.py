import pytest

from shape_engine.store.store import open_store
from tests.support.s3_mock import mock_s3  # noqa: F401 (a fixture)


@pytest.fixture
def store(tmp_path):
    return open_store(tmp_path / "shapes", create=True)


@pytest.fixture(params=["disk", "s3"])
def any_store(request, tmp_path):
    """An empty store on each back end."""
    root = tmp_path if request.param == "disk" else request.getfixturevalue("s3_bucket")
    return open_store(f"{root}/team one/shapes", create=True)
