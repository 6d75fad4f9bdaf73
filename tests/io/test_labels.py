import pytest
from hypothesis import given
from hypothesis import strategies as st

from shape_engine.errors import ShapeError, UsageError
from shape_engine.io.labels import check_labels, read_ground_truth, read_symmetric_ground_truth
from shape_engine.io.sources.discovery import Source
from shape_engine.io.sources.files import InlineFile
from shape_engine.ops.core.label_spaces import LabelSpace
from tests.support.reader_cases import deterministic, line_ends


def make_source(label_type="", text=""):
    label_files = (
        {label_type: InlineFile.from_bytes(f"cat.{label_type}", text.encode())} if label_type else {}
    )
    return Source("pets/cat", InlineFile.from_bytes("cat.off", b""), label_files=label_files)


def list_pairs(ground_truth):
    return list(zip(ground_truth.vertices.tolist(), ground_truth.labels.tolist(), strict=True))


def test_each_label_type():
    assert list_pairs(read_ground_truth("identity", make_source(), 2)) == [(0, 0), (1, 1)]
    assert list_pairs(read_ground_truth("vts", make_source("vts", "3\n1\n3\n"), 3)) == [
        (2, 0),
        (0, 1),
        (2, 2),
    ]
    assert list_pairs(read_ground_truth("txt", make_source("txt", "5\n-1\n0\n"), 3)) == [(0, 5), (2, 0)]
    assert list_pairs(read_symmetric_ground_truth(make_source("sym.vts", "2\n1\n"), 3)) == [(1, 0), (0, 1)]
    assert read_symmetric_ground_truth(make_source(), 3) is None


@deterministic
@given(
    st.lists(st.integers(1, 5000), min_size=2, max_size=9),
    st.sampled_from(["{}", "  {:.7e}", "{:.1f}", "{};", '"{}"', "{},", "{} # note"]),
    st.sampled_from(["", "\ufeff", "Label\n", "# vertex\n\n"]),
    line_ends,
)
def test_label_file_variants(values, style, heading, line_end):
    text = heading + line_end.join(map(style.format, values))
    assert read_ground_truth("txt", make_source("txt", text), len(values)).labels.tolist() == values
    assert (read_ground_truth("vts", make_source("vts", text), 5000).vertices + 1).tolist() == values


@pytest.mark.parametrize("text", ["4 5 6", "4;5;6\r\n", "4, 5, 6"])
def test_one_row_is_accepted(text):
    assert read_ground_truth("txt", make_source("txt", text), 3).labels.tolist() == [4, 5, 6]


@pytest.mark.parametrize(
    ("label_type", "text", "message"),
    [
        ("txt", "0\n1\n", "it has 2 labels, but the shape has 3 vertices"),
        ("txt", "0\n1\n-2\n", "entry 3 is -2"),
        ("txt", "-1\n-1\n-1\n", "every label is -1"),
        ("txt", "0\n1.5\n2\n", "line 2: expected a whole number"),
        ("txt", "0\n1e12\n2\n", "line 2: expected a whole number"),
        ("txt", '0\n"1,000"\n2\n', "line 2: .*not a plain number"),
        ("txt", "0 5\n1 6\n2 7\n", "line 1 has 2 numbers"),
        ("vts", "1\n0\n2\n", "entry 2 is 0, but .vts vertices count from 1"),
        ("vts", "1\n4\n", "entry 2 is 4; expected 1 to 3"),
        ("vts", "NaN\n1\n2\n", "line 1: .*NaN"),
        ("vts", '""\n1\n2\n', "line 1: a value is missing"),
        ("vts", "1\n#N/A\n2\n", "line 2: a value is missing"),
        ("vts", "", "there are no rows of numbers"),
    ],
)
def test_errors_name_their_cause(label_type, text, message):
    with pytest.raises(ShapeError, match=f"^cat.{label_type}: {message}"):
        read_ground_truth(label_type, make_source(label_type, text), 3)


def test_missing_labels_are_an_error():
    with pytest.raises(ShapeError, match=r"there is no cat\.vts"):
        read_ground_truth("vts", make_source("txt", "0\n1\n2\n"), 3)
    with pytest.raises(UsageError, match="Did you mean 'vts'"):
        read_ground_truth("vt", make_source(), 3)


def test_one_based_labels_are_detected():
    ground_truth = read_ground_truth("txt", make_source("txt", "1\n2\n3\n"), 3)
    check_labels(ground_truth, "cat.txt", LabelSpace("txt", "dog", 4))
    with pytest.raises(ShapeError, match="seem to count from 1"):
        check_labels(ground_truth, "cat.txt", LabelSpace("txt", "dog", 3))
