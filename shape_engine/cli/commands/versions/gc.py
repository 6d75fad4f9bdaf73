"""The `gc` command."""

from dataclasses import asdict
from typing import Any

import click

from .... import api
from ...decorators import make_command
from ...output import format_size, print_json, print_line, run_with_progress


@make_command("engine gc --dry-run", "engine gc --expire 90d")
@click.option("--dry-run", is_flag=True, help="Report what would be deleted, and delete nothing.")
@click.option(
    "--grace",
    default="7d",
    show_default=True,
    metavar="AGE",
    help="Keep whatever was written or reachable this recently.",
)
@click.option(
    "--expire", metavar="AGE", help="Also drop the shapes of untagged commits superseded this long ago."
)
def gc(dry_run: bool, as_json: bool, **arguments: Any) -> None:
    """Delete what is unreachable from every branch and tag. Safe while other jobs run."""
    report = run_with_progress(api.gc, dry_run=dry_run, **arguments)
    if as_json:
        print_json(asdict(report) | {"dry_run": dry_run})
    else:
        print_line(
            f"{'Would free' if dry_run else 'Freed'} {format_size(report.size)}. Objects: {report.objects}, "
            f"manifests: {report.manifests}, commits: {report.commits}, commits expired: {report.expired}."
        )
