"""The `verify` command."""

from typing import Any

import click

from .... import api
from ... import options
from ...decorators import add_dataset_argument, make_command
from ...output import format_size, print_json, print_line, run_with_progress


@make_command("engine verify", "engine verify faust --repair")
@add_dataset_argument("[DATASET]", required=False)
@click.option("--repair", is_flag=True, help="Recompute corrupt operators.")
@click.option("--backup", metavar="URL", help="Repair, first restoring corrupt objects from this store.")
@click.option("--op", "ops", multiple=True, metavar="SPEC", help="A custom operator that a repair may run.")
@options.cluster_options
def verify(as_json: bool, **arguments: Any) -> None:
    """Check every checksum and reference, and list what is corrupt."""
    report = run_with_progress(api.verify, **arguments)
    if as_json:
        print_json(report)
    else:
        for label, corruptions in ("repaired", report.repaired), ("damaged", report.damage):
            for corruption in corruptions:
                print_line(f"{label}  {corruption}")
        counts = f"Checked {report.commits} commits and {report.objects} objects ({format_size(report.size)})"
        print_line(f"{counts}: {len(report.damage) or 'none'} damaged.")
    if report.damage:
        was_repaired = arguments["repair"] or arguments["backup"]
        hint = "gc --expire drops old commits" if was_repaired else "--repair recomputes operators"
        raise click.ClickException(f"the store is damaged. --backup URL restores from a copy; {hint}.")
