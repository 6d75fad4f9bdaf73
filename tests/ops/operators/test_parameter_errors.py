import re

import pytest

from shape_engine.errors import UsageError
from shape_engine.ops import Geodesics, parse_spec


@pytest.mark.parametrize(
    ("spec_string", "expected"),
    [
        ("hks:shortest=0.5", "shortest=0.5 must not exceed longest=0.3"),
        ("anisotropic-hks:longest=0.001", "shortest=0.004 must not exceed longest=0.001"),
        ("anisotropic-patches:shortest=1", "shortest=1 must not exceed longest=0.00014"),
        ("wks:highest=4", "lowest=8 must not exceed highest=4"),
        ("windowed-fourier:k=8", "frequencies=16 must not exceed k=8"),
        ("pixel-patches:size=4", "size=4 is even; expected an odd number"),
        ("geodesics:sources=1,samples=2", "samples=2 conflicts with sources"),
        ("geodesic-pairs:pairs=1,2,3", "got 3 indices"),
        ("geodesic-pairs:pairs=", "pairs"),
    ],
)
def test_error_names_the_parameter_and_its_value(spec_string, expected):
    kind = spec_string.partition(":")[0]
    with pytest.raises(UsageError, match=f"^{kind}: .*{re.escape(expected)}"):
        parse_spec(spec_string)


def test_source_count_is_limited():
    with pytest.raises(UsageError, match="sources has 4097 entries; expected at most 4096"):
        Geodesics(tuple(range(4097)))
