import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.reader_cases import assert_read_error, deterministic, line_ends, mesh_strategy, read_bytes

POINTS = [[0.5, -1.25, 2], [1234.5, 0.25, 0]]


@deterministic
@given(
    mesh_strategy(),
    st.sampled_from([(" ", "."), ("\t", ","), (",", "."), (", ", "."), (";", "."), (" ; ", ","), ("|", ".")]),
    st.sampled_from([[], ["x", "y", "z"], ["//X", "Y", "Z"], ["# X (mm)", "Y (mm)", "Z (mm)"]]),
    st.sampled_from(["", "\ufeff", "Scan 12 of the nave\n\n"]),
    st.sampled_from(["{}", '"{}"']),
    line_ends,
)
def test_any_dialect_reads_back(mesh, separators, header, title, quoting, line_end):
    delimiter, decimal = separators
    rows = [[quoting.format(value).replace(".", decimal) for value in point] for point in mesh[0].tolist()]
    shape = read_bytes("csv", title + line_end.join(delimiter.join(row) for row in [header, *rows]))
    np.testing.assert_array_equal(shape.vertices, mesh[0])


@pytest.mark.parametrize(
    "text",
    [
        'id,z,note,x,y\n1,2,"a, b",0.5,-1.25\n,,,,\n2,0,,1234.5,0.25\n',
        "z\tnote\tx\ty\n2\t\t0.5\t-1.25\n0\tan edge\t1234.5\t0.25\n",
        "z,x,y\nmm,mm,mm\n2,0.5,-1.25\n0,1234.5,0.25\n",
        ",0,1,2\n0,0.5,-1.25,2\n1,1234.5,0.25,0\n",
        '"Points:0","Points:1","Points:2"\n0.5,-1.25,2,\n1234.5,0.25,0,\n',
        "P1 0.5 -1.25 2\nP2 1234.5 0.25 0\n",
        "Survey\n2024-03-01\n0.5 -1.25 2\n1234.5 0.25 0\n",
        "1\n0.5 -1.25 2\n1\n1234.5 0.25 0\n",
        "d 1 1 1\np 0.5 -1.25 2\np 1234.5 0.25 0\n",
    ],
)
def test_other_layouts(text):
    assert read_bytes("pts", text).vertices.tolist() == POINTS


@pytest.mark.parametrize(
    ("extras", "has_colours", "has_normals"),
    [
        ("{}", False, False),
        ("10 20 {}", True, False),
        ("0 0.6 0.8", False, True),
        ("100 10 20 {}", True, False),
        ("10 20 {} 255", True, False),
        ("10 20 {} 0 0.6 0.8", True, True),
        ("0 0.6 0.8 10 20 {}", True, True),
    ],
)
def test_unnamed_columns_are_identified_by_their_values(extras, has_colours, has_normals):
    shape = read_bytes("xyz", f"1 2 3 {extras.format(30)}\n4 5 6 {extras.format(40)}\n")
    assert shape.colours.tolist() == [[10, 20, 30], [10, 20, 40]] if has_colours else shape.colours is None
    assert np.allclose(shape.normals, [0, 0.6, 0.8]) if has_normals else shape.normals is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("nan nan nan\n1 2 3\n", "line 1: .*NaN"),
        ("about 1,2,3\n4,5,6\n", "line 1: .*not a plain number"),
        ("x,y,z,i\n1,,3,9\n4,5,6,9\n", "line 2: a value is missing.*'1,,3,9'"),
        ("1,2,3\n#N/A,5,6\n", "line 2: a value is missing"),
        ("1 2 3\n4 5\n", "line 2: expected 3 values, as on line 1"),
        ('x,y,z\n"1,234",2,3\n', "line 2: .*not a plain number"),
        ("1.234,5;2;3\n", "line 1: .*not a plain number"),
        ("3\n1 2 3\n4 5 6\n", "line 1: 2 points follow"),
        ("1 2\n3 4\n", "has 2 numbers; expected x, y and z"),
        ("0,1,2\n0.5,0.5,0.5\n", "may be a point or a header of column indices"),
        ("".join(f"{i},0.5,0.5,0.5\n" for i in range(5)), "seems to be a row index"),
        ("x,y,z\n", "no rows of numbers"),
    ],
)
def test_errors_and_ambiguities_name_their_cause(text, message):
    assert_read_error("csv", text, message)
