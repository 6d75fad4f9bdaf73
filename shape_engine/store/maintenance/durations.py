"""Parsing the durations that garbage collection takes."""

import math
import re
from datetime import timedelta

from ...errors import UsageError

type Duration = str | float | timedelta

_SECONDS_PER_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_DURATION = re.compile(r"(\d+(?:\.\d+)?) *(s|secs?|seconds?|m|mins?|minutes?|h|hours?|d|days?|w|weeks?)")


def parse_duration(duration: Duration, parameter_name: str) -> float:
    """Convert a string such as "12h", a timedelta or a number of seconds to seconds.

    Raises:
        UsageError: Naming `parameter_name`, if `duration` is negative, infinite, or a string with no unit
            other than "0".
    """
    if not isinstance(duration, str):
        seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    elif match := _DURATION.fullmatch(duration.strip()):
        seconds = float(match[1]) * _SECONDS_PER_UNIT[match[2][0]]
    else:
        seconds = 0 if duration.strip() == "0" else math.nan
    if not 0 <= seconds < math.inf:
        raise UsageError(f"`{parameter_name}` is {duration!r}; expected a duration such as 0, 90m, 12h or 8w")
    return seconds
