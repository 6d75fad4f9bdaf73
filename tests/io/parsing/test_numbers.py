import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shape_engine.io.parsing.text import TextRows
from tests.support.reader_cases import deterministic


def assert_rounded_as_float(texts):
    assert (
        TextRows.from_bytes(" ".join(texts).encode()).values.tobytes()
        == np.array(list(map(float, texts))).tobytes()
    )


@pytest.mark.parametrize("style", ["%r", "%.6f", "%.15g", "%.17g", "%.18e", "%.25E", "%+.30f"])
def test_numbers_are_rounded_exactly(style):
    rng = np.random.default_rng(0)
    values = rng.normal(size=20_000) * 10.0 ** rng.integers(-50, 50, 20_000)
    assert_rounded_as_float([style % value for value in values.tolist()])


def test_ties_and_extremes_are_rounded_exactly():
    ties = [f"{2**53 + odd}{tail}" for odd in (1, 3, 5) for tail in ("", ".0", ".00000000000000000001")]
    extremes = (
        "1e23 1e300 -1e300 1e400 4.9e-324 1e-400 0e99999999999 -0 .5 5. 9999999999999999999 1" + "0" * 400
    )
    assert_rounded_as_float([*ties, *extremes.split(), "0." + "0" * 30 + "123"])


@deterministic
@given(st.lists(st.lists(st.text("0123456789+-.eEx", min_size=1, max_size=7), max_size=4), max_size=8))
def test_every_token_parses_as_float_does(lines):
    def parse_float(token):
        try:
            return float(token)
        except ValueError:
            return math.nan

    rows = TextRows.from_bytes("\r\n".join(" \t".join(line) + " # 1 2" for line in lines).encode())
    np.testing.assert_array_equal(rows.values, [parse_float(token) for line in lines for token in line])
    assert rows.widths.tolist() == [len(line) for line in lines if line]
    assert [rows.get_line_number(row) for row in range(len(rows))] == [
        n for n, line in enumerate(lines, 1) if line
    ]


def test_windows_nan_literals_parse_as_nan():
    np.testing.assert_array_equal(TextRows.from_bytes(b"1.#QNAN -1.#IND00 3#4").values, [np.nan, np.nan, 3])
