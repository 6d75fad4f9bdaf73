"""The operators of a stored shape, read from the store or computed on demand."""

from ..ops.core.operator_cache import Operators
from ..ops.core.result import Result
from ..ops.core.spec import Spec
from .dataset import Record


class RecordOperators(Operators):
    """An operator cache that reads up-to-date stored results and computes the others in memory.

    Args:
        record: The stored shape. Its store is never written to.
    """

    def __init__(self, record: Record) -> None:
        super().__init__(record.shape, record.placement)
        self._record = record

    def _get_result[R: Result](self, spec: Spec[R]) -> R:
        if spec not in self._results and not self._record.entry.find_missing([spec]):
            self._results[spec] = self._record.cleaned(spec)
        return super()._get_result(spec)
