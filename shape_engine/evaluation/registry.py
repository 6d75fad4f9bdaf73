"""The types of evaluation result."""

from collections.abc import Mapping
from typing import Any

from .map_result import MapResult
from .result import EvaluationResult, get_nested_value
from .retrieval import RetrievalResult


def list_result_types() -> list[type[EvaluationResult]]:
    """Return the built-in result types and those of any imported task, in the report's order."""
    return list(dict.fromkeys([MapResult, RetrievalResult, *EvaluationResult.__subclasses__()]))


def format_primary_metrics(summary: Mapping[str, Any]) -> dict[str, str]:
    """Return the formatted primary metrics by label.

    Args:
        summary: The `summary()` of any result. A run stores only this, not the result or its type.
    """
    return {
        metric.label: format(value, metric.format_spec)
        for metric in (result_type.primary_metric for result_type in list_result_types())
        if (value := get_nested_value(summary, metric.key)) is not None
    }
