from dataclasses import replace

import pytest

from shape_engine import api
from shape_engine.ops.core.normalization import Placement
from shape_engine.store.entry import Entry, ObjectRef, StoredOperator
from shape_engine.store.errors import ConflictError
from shape_engine.store.merge import EntryConflictError, merge_entries
from tests.support.custom_specs import Height, RelativeHeight
from tests.support.stores import put_shapes, read_numbers

HEIGHT, RELATIVE = str(Height()), str(RelativeHeight(top=1))


def make_ref(digest):
    return ObjectRef(digest, {}, {}, 0)


def with_operators(entry, results, version=1):
    added = {
        spec_string: StoredOperator(version, digest, make_ref(digest))
        for spec_string, digest in results.items()
    }
    return replace(entry, operators={**entry.operators, **added})


BASE = with_operators(Entry(make_ref("shape"), split="train", metadata={"age": "3"}), {"surface": "s"})
RESHAPED = with_operators(
    replace(BASE, shape=make_ref("new shape"), origin={"file": "new"}), {"surface": "s2"}
)
RESCALED = with_operators(replace(BASE, placement=Placement("none")), {"surface": "s3"})


@pytest.mark.parametrize(
    ("first", "second", "expected", "dropped_count"),
    [
        (
            replace(BASE, split="test"),
            with_operators(BASE, {HEIGHT: "h"}),
            with_operators(replace(BASE, split="test"), {HEIGHT: "h"}),
            0,
        ),
        (
            replace(BASE, metadata={}),
            replace(BASE, metadata={"age": "3", "sex": "f"}),
            replace(BASE, metadata={"sex": "f"}),
            0,
        ),
        (None, with_operators(BASE, {HEIGHT: "h"}), None, 0),
        (RESHAPED, replace(BASE, category="cat"), replace(RESHAPED, category="cat"), 0),
        (RESHAPED, with_operators(BASE, {HEIGHT: "h"}), RESHAPED, 1),
        (
            with_operators(RESHAPED, {HEIGHT: "h2"}),
            with_operators(BASE, {HEIGHT: "h"}),
            with_operators(RESHAPED, {HEIGHT: "h2"}),
            0,
        ),
        (RESCALED, replace(BASE, truth=make_ref("t")), replace(RESCALED, truth=make_ref("t")), 0),
        (
            with_operators(BASE, {HEIGHT: "h2"}, 2),
            with_operators(BASE, {HEIGHT: "h", RELATIVE: "r"}),
            with_operators(BASE, {HEIGHT: "h2"}, 2),
            1,
        ),
        (
            with_operators(BASE, {HEIGHT: "h"}),
            with_operators(BASE, {"their.Own": "o"}),
            with_operators(BASE, {HEIGHT: "h", "their.Own": "o"}),
            0,
        ),
        (
            with_operators(BASE, {"surface": "s4"}, 2),
            with_operators(BASE, {"their.Own": "o"}),
            with_operators(BASE, {"surface": "s4"}, 2),
            1,
        ),
    ],
)
def test_compatible_changes_merge_symmetrically_and_drop_stale_operators(
    first, second, expected, dropped_count
):
    assert (
        merge_entries(BASE, first, second) == merge_entries(BASE, second, first) == (expected, dropped_count)
    )


def test_two_results_of_one_spec_do_not_conflict():
    ours, theirs = (
        with_operators(BASE, {HEIGHT: "h1"}),
        with_operators(BASE, {HEIGHT: "h2", RELATIVE: "made from h2"}),
    )
    assert merge_entries(BASE, ours, theirs) == (ours, 1)
    assert merge_entries(BASE, theirs, ours) == (theirs, 0)


@pytest.mark.parametrize(
    ("base", "first", "second", "reason"),
    [
        (BASE, replace(BASE, split="test"), replace(BASE, split="val"), "its split"),
        (BASE, replace(BASE, metadata={"age": "4"}), replace(BASE, metadata={}), "its age"),
        (BASE, RESHAPED, replace(BASE, shape=make_ref("third")), "its geometry"),
        (None, BASE, RESHAPED, "its geometry"),
        (BASE, RESHAPED, replace(BASE, truth=make_ref("t")), "geometry and the other its labels"),
        (BASE, None, replace(BASE, split="test"), "removed"),
    ],
)
def test_incompatible_changes_conflict(base, first, second, reason):
    for sides in (first, second), (second, first):
        with pytest.raises(EntryConflictError, match=reason):
            merge_entries(base, *sides)


def test_conflict_changes_nothing_unless_a_side_is_preferred(any_store):
    put_shapes(any_store, {"a": 1, "b": 2, "c": 3})
    theirs = put_shapes(any_store, {"a": 10, "c": None, "d": 4}, branch="work")
    ours = put_shapes(any_store, {"a": 11, "b": 12})
    with pytest.raises(ConflictError, match="a: both sides changed its geometry"):
        api.merge("d@work", store=any_store)
    assert any_store.list_refs("d") == {"main": ours, "work": theirs}
    merged = api.merge("d@work", prefer="theirs", store=any_store)
    assert read_numbers(any_store.dataset("d")) == {"a": 10, "b": 12, "d": 4}
    assert any_store.history.get_commit(merged.commit).parents == [ours, theirs]
    assert api.merge("d@work", store=any_store).outcome == "up to date"
    assert api.merge("d", into="work", store=any_store).outcome == "fast-forward"
