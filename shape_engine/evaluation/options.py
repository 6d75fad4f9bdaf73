"""The options of an evaluation."""

from collections.abc import Callable
from dataclasses import dataclass

from ..match.metrics.geodesic_error import DEFAULT_PROTOCOL, ErrorProtocol
from ..ops.core.arrays import Array
from ..progress import Progress, skip_progress


@dataclass(frozen=True)
class EvaluationOptions:
    """What to evaluate, and how. A task ignores the options that do not apply to it.

    Attributes:
        split: The split to evaluate, or "all".
        max_pairs: The size of a deterministic sample of the pairs, or None for every pair.
        refine: A refinement method, "none", or None for the predictor's default.
        protocol: The geodesic distance and the normalization of the errors.
        within: The threshold of the `within` metric, in the units of the reference shape's file.
        curves: Whether the summary includes curves.
        on_map: Called with the source name, the target name and the (n,) vertex map of each pair.
        progress: Called after each pair or shape.
    """

    split: str = "test"
    max_pairs: int | None = None
    refine: str | None = None
    protocol: ErrorProtocol = DEFAULT_PROTOCOL
    within: float = 0.04
    curves: bool = False
    on_map: Callable[[str, str, Array], None] | None = None
    progress: Progress = skip_progress
