import random

import pytest

from shape_engine.store import manifest
from shape_engine.store.entry import Entry, ObjectRef
from shape_engine.store.manifest import ManifestEdit, Manifests, make_constant_change


def make_entry(split):
    return Entry(ObjectRef("0" * 64, {}, {}, 0), split=split)


def apply_edit(store, root, splits):
    edit = ManifestEdit(
        store.manifests,
        root,
        {name: make_constant_change(split and make_entry(split)) for name, split in splits.items()},
    )
    store.backend.write_hashed("manifests", edit.files, durable=False)
    return edit


@pytest.mark.parametrize("max_leaf_size", [2, 32])
def test_tree_depends_only_on_entries_and_differences_are_exact(store, monkeypatch, max_leaf_size):
    monkeypatch.setattr(manifest, "MAX_LEAF_SIZE", max_leaf_size)
    rng, model, root = random.Random(0), {}, None
    for removal_probability in [0.1] * 6 + [0.9] * 12:
        indices = rng.sample(range(120), 30)
        changes = {
            f"s/{index}\n": None if rng.random() < removal_probability else rng.choice("ab")
            for index in indices
        }
        old_model, old_root = model, root
        model = {name: split for name, split in (model | changes).items() if split}
        root = apply_edit(store, root, changes).root
        insertions = {name: make_constant_change(make_entry(split)) for name, split in model.items()}
        assert root == ManifestEdit(store.manifests, None, insertions).root
        assert len(store.manifests.get_node(root)) == len(model)
        assert {
            name: getattr(store.manifests.find_entry(root, name), "split", None) for name in changes
        } == changes
        assert {name for name, *_ in store.manifests.iter_differences(old_root, root)} == {
            name for name in changes if old_model.get(name) != model.get(name)
        }


def test_one_shape_touches_only_the_nodes_on_its_path(store):
    root = apply_edit(store, None, {f"shape{index}": "a" for index in range(3000)}).root
    uncached_manifests = Manifests(store.backend)
    assert uncached_manifests.find_entry(root, "shape7") == make_entry("a")
    assert uncached_manifests.get_node.cache_info().misses == 3
    assert len(apply_edit(store, root, {"one more": "a"}).files) == 3
