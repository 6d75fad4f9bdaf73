"""The `compute` command."""

from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import click

from .... import api
from ... import options
from ...decorators import make_command
from ...flags import rewrite_parameters
from ...output import format_size, print_json, print_line, print_table, run_with_progress

if TYPE_CHECKING:
    from ....ingest.coordinator import ComputeReport


@make_command("engine compute --dataset faust --op eigenbasis:k=300 --for monet --dry-run")
@options.dataset_option
@options.operator_options
@click.option("--dry-run", is_flag=True, help="Only print what is missing, and its size on disk.")
@options.cluster_options
def compute(as_json: bool, dry_run: bool, **arguments: Any) -> None:
    """Add operators to every shape of a dataset."""
    if not dry_run:
        return print_report(run_with_progress(api.compute, **arguments), as_json)
    plan = api.compute(**arguments, dry_run=True)
    if as_json:
        return print_json(asdict(plan) | {"bytes": plan.bytes})
    rows = []
    for item in plan.operators:
        size = "unknown" if item.bytes is None else format_size(item.bytes)
        rows.append((item.spec, f"{item.missing} of {plan.shapes}", size))
    total = "total", sum(item.missing for item in plan.operators), format_size(plan.bytes)
    return print_table(("operator", "to compute", "size"), [*rows, total])


def print_report(report: "ComputeReport", as_json: bool) -> None:
    """Print the summary on stdout and each failure on stderr, and exit with code 1 if there are failures."""
    failures = [replace(failure, reason=rewrite_parameters(failure.reason)) for failure in report.failures]
    for failure in failures:
        subject = f"{failure.name} ({failure.file})" if failure.file else failure.name
        print_line(f"Failed: {subject}: {failure.reason}", err=True)
    for spec_string in report.dropped:
        print_line(f"Dropped from changed shapes: {spec_string}; add it again with --op", err=True)
    if as_json:
        print_json(asdict(report) | {"specs": list(map(str, report.specs)), "failures": failures})
    else:
        head = f"{report.dataset}@{report.commit[:12]}" if report.commit else report.dataset
        counts = {"replaced": report.replaced, "failed": len(failures)}
        notes = "".join(f", {count} {label}" for label, count in counts.items() if count)
        shapes = _describe_shapes(report)
        print_line(f"{head}: {shapes}{notes}; operators: {report.computed} computed, {report.reused} reused")
    if failures:
        raise click.exceptions.Exit(1)


def _describe_shapes(report: "ComputeReport") -> str:
    """Count the dataset's shapes and splits, and then the command's shapes if they are fewer."""
    total = report.dataset_shapes
    counts = {**report.splits, "in no split": total - sum(report.splits.values())} if report.splits else {}
    text = f"{total} shape{'' if total == 1 else 's'}"
    if counts:
        text += f" ({', '.join(f'{count} {split}' for split, count in counts.items() if count)})"
    return text if report.shapes == total else f"{text}, {report.shapes} from this command"
