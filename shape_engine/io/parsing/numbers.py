"""Compiled parsing of decimal numbers, with the same rounding as `float`."""

from fractions import Fraction

import numpy as np

from ...ops.core.arrays import Array
from ...ops.core.jit import kernel

# 10**q as the sum of two doubles, over the range in which the products below neither overflow nor underflow.
_MAX_POWER = 64
_POWERS_OF_TEN = [Fraction(10) ** power for power in range(-_MAX_POWER, _MAX_POWER + 1)]
_TEN_HIGH = np.array([float(ten) for ten in _POWERS_OF_TEN])
_TEN_LOW = np.array([float(ten - Fraction(float(ten))) for ten in _POWERS_OF_TEN])

_TAB, _LINE_FEED, _RETURN, _SPACE, _HASH, _PLUS, _MINUS, _POINT, _SLASH, _ZERO, _E = b"\t\n\r #+-./0e"
_LOWER_CASE = 32
# Sentinel for a number that `float` must parse. Real results are within 10**±(_MAX_POWER + 19).
_DEFERRED = 1e300


def scan_numbers(data: bytes, start: int, split_slashes: bool) -> tuple[Array, Array, Array, Array]:
    """Parse every whitespace-delimited token of `data[start:]`. A # starts a comment.

    Args:
        data: ASCII or UTF-8 text.
        start: The byte offset to scan from.
        split_slashes: Whether to parse an OBJ token a/b/c as the value a with the normal index c.

    Returns:
        values: One float64 per token, or NaN if it is not a number.
        starts: (r + 1,) index in `values` of each of r non-blank lines, followed by the number of values.
        offsets: (r,) byte offset of each such line's first token.
        normal_indices: One int32 per token, 0 where there is none. Empty without `split_slashes`.
    """
    text = np.frombuffer(data, np.uint8)
    token_count, line_count = _count_tokens(text[start:])
    values = np.empty(token_count)
    starts, offsets = np.empty(line_count + 1, np.int64), np.empty(line_count, np.int64)
    normal_indices = np.zeros(token_count if split_slashes else 0, np.int32)
    row_count, deferred = _scan_tokens(text, start, values, starts, offsets, normal_indices)
    values = values[: starts[row_count]]
    if deferred:
        spans = zip(deferred[::2], deferred[1::2], strict=True)
        values[values == _DEFERRED] = [float(data[begin:end]) for begin, end in spans]
    return values, starts[: row_count + 1], offsets[:row_count], normal_indices


@kernel()
def _count_tokens(text: Array) -> tuple[int, int]:
    """Return upper bounds on the numbers of tokens and of non-blank lines."""
    tokens = lines = 1
    for i in range(len(text) - 1):
        last, byte = text[i], text[i + 1]
        tokens += (last <= _SPACE) & (byte > _SPACE)
        lines += ((last == _LINE_FEED) | (last == _RETURN)) & (byte != _LINE_FEED) & (byte != _RETURN)
    return tokens, lines


@kernel()
def _split_double(a: float) -> tuple[float, float]:
    scaled = 134217729.0 * a
    high = scaled - (scaled - a)
    return high, a - high


@kernel()
def _scale_by_ten(digits: np.uint64, power: int, is_truncated: bool) -> float:
    """Round digits * 10**power to a double, or return _DEFERRED. `is_truncated`: digits were dropped."""
    if abs(power) > _MAX_POWER:
        return _DEFERRED
    # Dekker's exact product has about 100 bits, which decides the rounding except near a tie.
    a, b = float(digits), _TEN_HIGH[_MAX_POWER + power]
    rest = float(np.int64(digits - np.uint64(a)))
    (a1, a2), (b1, b2) = _split_double(a), _split_double(b)
    high = a * b
    low = (((a1 * b1 - high) + a1 * b2 + a2 * b1) + a2 * b2) + (a * _TEN_LOW[_MAX_POWER + power] + rest * b)
    error_bound = high * (2e-18 if is_truncated else 1e-28)
    value: float = high + (low - error_bound)
    return value if value == high + (low + error_bound) else _DEFERRED


@kernel(forceinline=True)
def _get_byte(text: Array, i: int) -> int:
    """Return the byte at `i`, or a line feed past the end."""
    # An unsigned index avoids numba's check for a negative index.
    return int(np.int64(text[np.uint64(i)])) if i < len(text) else _LINE_FEED


@kernel(forceinline=True)
def _is_digit(byte: int) -> bool:
    return _ZERO <= byte <= _ZERO + 9


@kernel()
def _parse_integer(text: Array, i: int) -> tuple[int, int]:
    """Return the signed integer at `i`, clamped below 2**31, and its end, which is `i` if there is none."""
    sign = _get_byte(text, i)
    first = end = i + ((sign == _MINUS) | (sign == _PLUS))
    value = 0
    while _is_digit(_get_byte(text, end)):
        value = min(10 * value + _get_byte(text, end) - _ZERO, 2**31 - 1)
        end += 1
    return -value if sign == _MINUS else value, end if end > first else i


@kernel(forceinline=True)
def _parse_number(text: Array, i: int) -> tuple[float, int]:
    """Return the decimal number at `i`, or NaN, and its end."""
    sign = _get_byte(text, i)
    i += (sign == _MINUS) | (sign == _PLUS)
    first, digits, power, is_truncated = i, np.uint64(0), 0, False
    while _is_digit(_get_byte(text, i)):
        if digits < np.uint64(10**18):
            digits = np.uint64(10) * digits + np.uint64(_get_byte(text, i) - _ZERO)
        else:
            power, is_truncated = power + 1, True
        i += 1
    if _get_byte(text, i) == _POINT:
        first, i = first + 1, i + 1
        while _is_digit(_get_byte(text, i)):
            if digits < np.uint64(10**18):
                digits, power = np.uint64(10) * digits + np.uint64(_get_byte(text, i) - _ZERO), power - 1
            else:
                is_truncated = True
            i += 1
    if i == first:
        return np.nan, i
    if _get_byte(text, i) | _LOWER_CASE == _E:
        exponent, end = _parse_integer(text, i + 1)
        if end > i + 1:
            power, i = power + exponent, end
    if digits > np.uint64(2**53) or not -22 <= power <= 0:
        value = _scale_by_ten(digits, power, is_truncated)
        if value == _DEFERRED:
            return value, i
    else:
        # Both operands are exact, so the quotient is rounded once.
        value = float(np.int64(digits)) / _TEN_HIGH[_MAX_POWER - power] if power else float(np.int64(digits))
    return -value if sign == _MINUS else value, i


@kernel(error_model="numpy")
def _scan_tokens(
    text: Array, i: int, values: Array, starts: Array, offsets: Array, normal_indices: Array
) -> tuple[int, list[int]]:
    """Fill the arrays. Return the number of lines, and the start and end of each deferred number."""
    deferred = [0 for _ in range(0)]
    count = row_count = 0
    is_new_line = True
    while i < len(text):
        byte = _get_byte(text, i)
        if byte <= _SPACE:
            is_new_line |= (byte == _LINE_FEED) | (byte == _RETURN)
            i += 1
        elif byte == _HASH:
            while _get_byte(text, i) != _LINE_FEED and _get_byte(text, i) != _RETURN:
                i += 1
        else:
            if is_new_line:
                starts[row_count], offsets[row_count] = count, i
                row_count, is_new_line = row_count + 1, False
            begin = i
            value, i = _parse_number(text, i)
            end = i
            if len(normal_indices) and _get_byte(text, i) == _SLASH:
                _, i = _parse_integer(text, i + 1)
                if _get_byte(text, i) == _SLASH:
                    normal_indices[count], i = _parse_integer(text, i + 1)
            # The # of 1.#QNAN, as Windows prints it, does not start a comment.
            if _get_byte(text, i) > _SPACE and (
                _get_byte(text, i) != _HASH or _get_byte(text, i - 1) == _POINT
            ):
                value = np.nan
                while _get_byte(text, i) > _SPACE:
                    i += 1
            elif value == _DEFERRED:
                deferred.append(begin)
                deferred.append(end)
            values[count] = value
            count += 1
    starts[row_count] = count
    return row_count, deferred
