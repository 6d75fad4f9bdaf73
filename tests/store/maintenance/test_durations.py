import math
from datetime import timedelta

import pytest

from shape_engine.errors import UsageError
from shape_engine.store.maintenance.durations import parse_duration


@pytest.mark.parametrize(
    ("duration", "expected"),
    [("0", 0), ("90m", 5400), ("1.5 hours", 5400), ("2w", 1209600), (5, 5), (timedelta(days=1), 86400)],
)
def test_duration_is_converted_to_seconds(duration, expected):
    assert parse_duration(duration, "grace") == expected


@pytest.mark.parametrize("duration", ["7", "-1d", "3 months", "1M", "", -1, math.inf, timedelta(days=-1)])
def test_ambiguous_or_negative_duration_is_rejected(duration):
    with pytest.raises(UsageError, match=r"`grace` is .*; expected a duration"):
        parse_duration(duration, "grace")
