import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shape_engine.errors import ShapeError, UsageError
from shape_engine.io.metadata import read_metadata
from shape_engine.io.split_ranges import parse_split
from tests.support.reader_cases import deterministic

NAMES = ["pets/cat.1", "wild/zoe\u0308"]


@pytest.fixture
def read_table(tmp_path):
    def read(text, names=NAMES, encoding="utf-8"):
        (tmp_path / "table.csv").write_bytes(text.encode(encoding))
        return read_metadata(tmp_path / "table.csv", names)

    return read


@deterministic
@given(
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["", "\ufeff", "Our shapes, 2024\n\n", "sep=;\n"]),
    st.sampled_from([str.lower, str.upper, " {} ".format]),
    st.sampled_from(
        ["pets/cat.1", "pets\\cat.1.OFF", "./pets/cat.1.ply", "cat.1", "C:\\data\\pets\\cat.1.off"]
    ),
    st.text('ab,;"\t é', min_size=1).map(str.strip).filter(bool),
)
def test_table_variants(read_table, delimiter, line_end, title, case, name, note):
    rows = [
        list(map(case, ["name", "split", "class"])),
        [name, "Train", note],
        ["", "", ""],
        ["zoë", "validation", ""],
    ]
    csv.writer(text := io.StringIO(), delimiter=delimiter, lineterminator=line_end).writerows(rows)
    assert read_table(title + text.getvalue()) == {
        NAMES[0]: {"split": "train", "class": note},
        NAMES[1]: {"split": "val"},
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "name,split\na/cat,train\nb/cat,test\nb/cot,test\n",
            "line 4: no shape is named 'b/cot'. Did you mean",
        ),
        ("name,split\na/cat,train\n", "no row for the shape 'b/cat'"),
        ("name,split\ncat,train\n", "line 2: 'cat' could be 'a/cat' or 'b/cat'"),
        ("name,split\na/cat,train\na/cat.off,test\n", "line 3: .* different row, on line 2"),
        ("name,split\na/cat,trian\n", "line 2: Unknown split 'trian'. Did you mean 'train'"),
        ("name,class\na/cat,big,grey\n", "line 2 has 3 cells; expected 2"),
        ("name,class,Class\n", "two columns named 'class'"),
        ("a/cat,train\n", "no header row"),
    ],
)
def test_errors_name_their_cause(read_table, text, message):
    with pytest.raises(ShapeError, match=rf"table\.csv: .*{message}"):
        read_table(text, ["a/cat", "b/cat"])


def test_other_encodings_are_rejected(read_table):
    with pytest.raises(ShapeError, match="not UTF-8"):
        read_table("name\nzoë\n", encoding="cp1252")


def test_splits_by_index():
    assert parse_split("train=0:2,val=2:3,test=4:5", 5) == {0: "train", 1: "train", 2: "val", 4: "test"}
    assert parse_split("Test = :1, training=1:", 3) == {0: "test", 1: "train", 2: "train"}
    assert parse_split("train=:1,none=1:", 2) == {0: "train", 1: None}
    assert parse_split("val", 2) == {0: "val", 1: "val"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train=0:3,val=2:4", "overlaps train"),
        ("train=0:6", "past the end of the 5 shapes"),
        ("train=3:1", "ends before it starts"),
        ("tset=0:1", "Did you mean 'test'"),
        ("train=0.8", "Cannot read"),
    ],
)
def test_invalid_splits_are_usage_errors(text, message):
    with pytest.raises(UsageError, match=message):
        parse_split(text, 5)
