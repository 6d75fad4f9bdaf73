"""The stored records, compared with literal JSON."""

import gzip
import json

import pytest

from shape_engine.ops.core.normalization import Placement
from shape_engine.store.commit import Commit
from shape_engine.store.entry import Entry, ObjectRef, StoredOperator
from shape_engine.store.errors import StoreError
from shape_engine.store.manifest import Node, Row, Subtree
from tests.support.stores import FORMAT_1

ENTRY = Entry(
    shape=ObjectRef("s", {"v": {"dtype": "int8", "rows": 2, "shape": [2]}}, {"a": 1}, 2),
    placement=Placement(2, 0.5, 100),
    truth=ObjectRef("t", {}, {}, 0),
    space="human",
    reference="template",
    split="train",
    category="cat",
    metadata={"age": "3"},
    origin={"file": "a.off"},
    extras={"mirrored_truth": ObjectRef("e", {}, {}, 0)},
    operators={"surface": StoredOperator(3, "k", ObjectRef("o", {}, {}, 0))},
)
ENTRY_JSON = (
    b'{"category":"cat","extras":{"mirrored_truth":{"arrays":{},"attributes":{},"hash":"e","size":0}},'
    b'"metadata":{"age":"3"},'
    b'"operators":{"surface":{"key":"k","object":{"arrays":{},"attributes":{},"hash":"o","size":0},'
    b'"version":3}},"origin":{"file":"a.off"},"placement":{"max_vertices":100,"scale":2.0,"unit":0.5},'
    b'"reference":"template",'
    b'"shape":{"arrays":{"v":{"dtype":"int8","rows":2,"shape":[2]}},"attributes":{"a":1},"hash":"s","size":2},'
    b'"space":"human","split":"train","truth":{"arrays":{},"attributes":{},"hash":"t","size":0}}'
)
COMMIT = Commit(
    dataset="d",
    manifest="m",
    parents=["p"],
    message="Add",
    author="Ada",
    time="2026",
    command="engine",
    versions={"numpy": "2"},
)
COMMIT_JSON = (
    b'{"author":"Ada","command":"engine","dataset":"d","manifest":"m","message":"Add","parents":["p"],'
    b'"time":"2026","versions":{"numpy":"2"}}'
)
NODE_JSON = b'{"children":{"a":["h",40]},"shapes":[]}'


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        (ENTRY, ENTRY_JSON),
        (COMMIT, COMMIT_JSON),
        (Node(children={"a": Subtree("h", 40)}), NODE_JSON),
        (Node({"n": Row("val", b"{}")}), b'{"children":{},"shapes":[["n","val"]]}\n{}'),
    ],
    ids=["entry", "commit", "internal node", "leaf node"],
)
def test_records_encode_to_the_specified_bytes(record, expected):
    assert record.encode() == expected
    assert type(record).decode(expected) == record


def test_format_1_records_round_trip_byte_for_byte():
    commits = [path.read_bytes() for path in FORMAT_1.glob("commits/*/*")]
    nodes = [gzip.decompress(path.read_bytes()) for path in FORMAT_1.glob("manifests/*/*")]
    entries = [line for node in nodes for line in node.split(b"\n")[1:]]
    for record_class, contents in (Commit, commits), (Node, nodes), (Entry, entries):
        assert contents
        assert [record_class.decode(content).encode() for content in contents] == contents


@pytest.mark.parametrize(
    ("record_class", "content", "parent_keys"),
    [
        (Commit, COMMIT_JSON, []),
        (Node, NODE_JSON, []),
        (Entry, ENTRY_JSON, []),
        (Entry, ENTRY_JSON, ["shape"]),
        (Entry, ENTRY_JSON, ["placement"]),
        (Entry, ENTRY_JSON, ["operators", "surface"]),
    ],
    ids=["commit", "node", "entry", "object reference", "placement", "operator"],
)
def test_every_missing_key_is_named(record_class, content, parent_keys):
    record = parent = json.loads(content)
    for key in parent_keys:
        parent = parent[key]
    for key in list(parent):
        value = parent.pop(key)
        with pytest.raises(StoreError, match=f"lacks the required key '{key}'"):
            record_class.decode(json.dumps(record).encode())
        parent[key] = value


def test_unknown_key_is_rejected():
    for record_class, content in (Commit, COMMIT_JSON), (Node, NODE_JSON), (Entry, ENTRY_JSON):
        with pytest.raises(StoreError, match="unknown key 'added'"):
            record_class.decode(json.dumps(json.loads(content) | {"added": 1}).encode())
