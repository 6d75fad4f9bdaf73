import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shape_engine.io.parsing.lzf import decompress
from tests.support.reader_cases import assert_read_error, deterministic, mesh_strategy, read_bytes

ENCODINGS = ["ascii", "binary", "binary_compressed"]


def encode_pcd(encoding, points, height=1, dtype="f4"):
    fields = [("x", dtype), ("y", dtype), ("z", dtype), ("_", "u1", 3), ("rgb", "u4")]
    records = np.array([(*point, (0, 0, 0), 0xFF102030) for point in points], fields)
    header = (
        f"# .PCD v0.7\nFIELDS x y z _ rgb\nSIZE {f'{dtype[1]} ' * 3}1 4\nTYPE F F F U U\nCOUNT 1 1 1 3 1\n"
        f"WIDTH {len(points) // height}\nHEIGHT {height}\nVIEWPOINT 1 2 3 1 0 0 0\nPOINTS {len(points)}\n"
        f"DATA {encoding}\n"
    ).encode()
    if encoding == "ascii":
        return header + "".join(f"{x} {y} {z} 0 0 0 {0xFF102030}\n" for x, y, z in points).encode()
    if encoding == "binary":
        return header + records.tobytes()
    expected = b"".join(records[name].tobytes() for name in records.dtype.names)
    runs = [expected[start : start + 32] for start in range(0, len(expected), 32)]
    compressed = b"".join(bytes([len(run) - 1]) + run for run in runs)
    return header + struct.pack("<II", len(compressed), len(expected)) + compressed


@deterministic
@given(mesh_strategy(), st.sampled_from(ENCODINGS), st.sampled_from(["f4", "f8"]))
def test_any_layout_reads_back(mesh, encoding, dtype):
    shape = read_bytes("pcd", encode_pcd(encoding, mesh[0], dtype=dtype))
    np.testing.assert_array_equal(shape.vertices, mesh[0])
    assert (shape.colours == [0x10, 0x20, 0x30]).all()
    assert shape.pixels is None


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_an_organised_scan_omits_missing_points(encoding):
    points = np.arange(18.0).reshape(6, 3)
    points[[1, 3]] = np.nan
    shape = read_bytes("pcd", encode_pcd(encoding, points, height=2))
    np.testing.assert_array_equal(shape.vertices, points[[0, 2, 4, 5]])
    assert shape.pixels.tolist() == [[0, 0], [0, 2], [1, 1], [1, 2]]
    assert (shape.image_size.tolist(), shape.viewpoint.tolist()) == ([2, 3], [1, 2, 3])
    assert_read_error("pcd", encode_pcd(encoding, points), "NaN")


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_errors_name_their_cause(encoding):
    data = encode_pcd(encoding, np.ones((7, 3)))
    assert_read_error("pcd", data[:-30], "truncated")
    assert_read_error("pcd", data.replace(b" 7\n", b" 7000000000000\n"), "declared")
    assert_read_error("pcd", data.replace(b"POINTS 7", b"POINTS 8"), "POINTS is 8; expected WIDTH 7")
    assert_read_error("pcd", data.replace(b"F F F U U", b"F F F U"), "the header is invalid")


@deterministic
@given(st.lists(st.tuples(st.binary(min_size=1, max_size=32), st.integers(3, 264), st.integers(0, 8191))))
def test_lzf_repeats_earlier_output(steps):
    compressed, expected = bytearray(), bytearray()
    for literal, length, distance in steps:
        expected += literal
        offset, code = distance % len(expected), min(length - 2, 7)
        compressed += bytes(
            [len(literal) - 1, *literal, code << 5 | offset >> 8, *[length - 9] * (code == 7), offset & 255]
        )
        for _ in range(length):
            expected.append(expected[-offset - 1])
    output = np.empty(len(expected), np.uint8)
    assert decompress(np.frombuffer(bytes(compressed), np.uint8), output)
    assert output.tobytes() == expected
    assert not steps or not decompress(np.frombuffer(bytes(compressed), np.uint8), output[:-1])
