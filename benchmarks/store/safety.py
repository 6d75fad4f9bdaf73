"""Racing commits, SIGKILLs and a full disk. A store that fails to verify or loses a commit stops the run."""

import argparse
import os
import tempfile
from contextlib import ExitStack

from benchmarks.harness import print_row
from tests.support.s3_server import S3Server
from tests.support.store_stress import fill_small_disk, kill_repeatedly, run_race

KILLS_PER_STORE = 5


def run_stress_tests(backend_name, root, kill_count):
    acknowledged_count, lost_count = run_race(f"{root}/race", process_count=8, commit_count=25)
    print_row(
        backend_name,
        "8 processes racing 25 commits each",
        f"{acknowledged_count} acknowledged, {lost_count} lost",
    )
    for job in "commit", "merge", "copy", "gc":
        # Each kill is followed by a full verification, so new stores are created before these grow large.
        for seed in range(0, kill_count, KILLS_PER_STORE):
            url = f"{root}/{job}-{seed}"
            kill_repeatedly(url, f"{url}-mirror", job, min(KILLS_PER_STORE, kill_count - seed), seed)
        print_row(backend_name, f"{kill_count} SIGKILLs during {job}", "verified after each, nothing lost")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--s3", action="store_true", help="use a SeaweedFS on loopback instead of the disk")
    parser.add_argument("--kills", type=int, default=50, help="the number of kills for each job")
    options = parser.parse_args()
    print_row("Store", "Trial", "Outcome")
    print_row(*["---"] * 3)
    with ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory())
        if options.s3:
            server = stack.enter_context(S3Server(directory))
            os.environ.update(server.environment)
            run_stress_tests("S3", server.create_bucket_url(), options.kills)
            return
        run_stress_tests("disk", directory, options.kills)
        if (result := fill_small_disk(directory, 1024)) is None:
            print_row("disk", "full", "not run: this user may not mount a file system")
        else:
            assert result.returncode == 0, result.stderr
            print_row(
                "disk",
                f"{int(result.stdout)} full disks during commit, merge and copy",
                "verified after each, nothing lost",
            )


if __name__ == "__main__":
    main()
