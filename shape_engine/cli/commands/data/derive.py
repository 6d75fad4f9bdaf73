"""The `derive` command."""

from dataclasses import Field, fields
from functools import cached_property
from typing import Any, Literal, get_args, get_origin

import click

from .... import api
from ... import options
from ...decorators import make_command
from ...output import run_with_progress
from .compute import print_report


class _DeriveCommand(click.Command):
    """Adds the parameters of the derivations as options, on demand, since importing them is slow."""

    @cached_property
    def _derivations(self) -> dict[str, Any]:
        from ....ingest.derive.registry import DERIVATIONS

        return DERIVATIONS

    @cached_property
    def _derivation_options(self) -> list[click.Parameter]:
        declared = {item.name: item for cls in self._derivations.values() for item in fields(cls)}
        return [
            click.Option([f"--{name}"], is_flag=item.type is bool, default=None, hidden=True)
            for name, item in declared.items()
        ]

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        return [*super().get_params(ctx), *self._derivation_options]

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for name, derivation in self._derivations.items():
            with formatter.section(name):
                formatter.write_text(derivation.__doc__ or "")
                formatter.write_dl([_format_help_row(item) for item in fields(derivation)])
        super().format_epilog(ctx, formatter)


def _format_help_row(item: Field[Any]) -> tuple[str, str]:
    from ....ops.core.parameters import format_value

    if item.type is bool:
        return f"--{item.name}", item.metadata["meaning"]
    metavar = "N[,N]" if "tuple" in str(item.type) else "N"
    if get_origin(item.type) is Literal:
        metavar = "|".join(get_args(item.type))
    default = "" if item.default is None else f" [{format_value(item.default)}]"
    return f"--{item.name} {metavar}", item.metadata["meaning"] + default


@make_command(
    "engine derive cuts --dataset faust --to parts --copies 4 --removed 0.3,0.5", cls=_DeriveCommand
)
@click.argument("kind", metavar="KIND")
@options.dataset_option
@click.option("--to", required=True, metavar="DATASET", help="The dataset to create or add to.")
@click.option("--copies", type=int, help="The number of shapes to derive from each parent. Default: 1.")
@click.option("--split", "splits", multiple=True, help="Use only the parents in this split. Repeatable.")
@click.option("--seed", type=int, help="The random seed. Default: 0.")
@click.option("--suffix", help="Name the new shapes PARENT_SUFFIX_INDEX. Default: the kind.")
@options.operator_options
@options.cluster_options
@options.branch_option
def derive(as_json: bool, **arguments: Any) -> None:
    """Derive scans, partial shapes, point clouds or perturbed copies.

    The new shapes keep their parents' ground truth, split and class. The kinds are listed below. Lengths
    are relative to the shape's characteristic length, by default the square root of its area. Where N,N is
    allowed, each copy samples a value from that range.
    """
    specified = {name: value for name, value in arguments.items() if value is not None}
    print_report(run_with_progress(api.derive, **specified), as_json)
