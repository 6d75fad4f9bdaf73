import pytest

from tests.support.store_stress import fill_small_disk, kill_repeatedly, run_race


def test_concurrent_commits_are_all_kept(tmp_path):
    assert run_race(str(tmp_path / "shapes"), process_count=8, commit_count=5) == (40, 0)


def test_concurrent_commits_are_all_kept_on_s3(s3_bucket):
    assert run_race(s3_bucket, process_count=3, commit_count=3) == (9, 0)


@pytest.mark.parametrize("job", ["commit", "merge", "copy", "gc"])
def test_sigkill_loses_nothing_acknowledged(tmp_path, job):
    assert kill_repeatedly(str(tmp_path / "shapes"), str(tmp_path / "mirror"), job, kill_count=4) > 4


def test_full_disk_loses_nothing_and_can_be_collected(tmp_path):
    result = fill_small_disk(tmp_path, 1024)
    if result is None:
        pytest.skip("this user cannot mount a small file system")
    assert result.returncode == 0, result.stderr
    assert int(result.stdout) > 3
