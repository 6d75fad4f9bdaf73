"""An S3 test that lacks its server or boto3 is skipped locally, and fails in CI."""

import sys

import pytest

from tests.support import s3_server


@pytest.mark.parametrize("missing", ["weed", "boto3"])
@pytest.mark.parametrize("is_ci", [False, True])
def test_missing_requirement_fails_only_in_ci(monkeypatch, missing, is_ci):
    monkeypatch.delenv("CI", raising=False)
    if is_ci:
        monkeypatch.setenv("CI", "true")
    monkeypatch.setattr(s3_server, "WEED", None if missing == "weed" else "weed")
    if missing == "boto3":
        monkeypatch.setitem(sys.modules, "boto3", None)
    with pytest.raises((pytest.fail.Exception, pytest.skip.Exception), match=missing) as error:
        s3_server.require_s3()
    assert error.type is (pytest.fail.Exception if is_ci else pytest.skip.Exception)
