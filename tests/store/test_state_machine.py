"""Random commits, branches, tags, merges and collections, compared with a model made of dictionaries."""

import random

import pytest

from shape_engine import api
from shape_engine.errors import NotFoundError
from shape_engine.store import manifest
from shape_engine.store.backends import fsync
from shape_engine.store.errors import ConflictError
from shape_engine.store.store import open_store
from tests.support.stores import find_corruption, list_paths, put_shapes, read_numbers


class StateMachine:
    """The model has each commit's shapes (name to number) and its ancestors, including itself."""

    def __init__(self, store, seed):
        self.store, self.rng = store, random.Random(seed)
        first_commit = put_shapes(store, {"s0": 0})
        self.shapes, self.ancestors = {first_commit: {"s0": 0}}, {first_commit: {first_commit}}
        self.branches, self.tags, self.expired = {"main": first_commit}, {}, set()
        self.merge_outcomes = set()

    def run_step(self):
        actions = [
            self.commit_shapes,
            self.create_branch,
            self.create_tag,
            self.delete_ref,
            self.merge_branches,
            self.collect_garbage,
        ]
        self.rng.choices(actions, [8, 2, 1, 1, 6, 2])[0]()
        assert self.store.list_refs("d") == self.branches | self.tags

    def commit_shapes(self):
        branch = self.rng.choice(sorted(self.branches))
        changes = {f"s{self.rng.randrange(8)}": self.rng.choice([None, *range(9)]) for _ in range(2)}
        head = self.branches[branch]
        shapes = {
            name: number for name, number in (self.shapes[head] | changes).items() if number is not None
        }
        commit = put_shapes(self.store, changes, branch=branch)
        assert (commit == head) == (shapes == self.shapes[head])
        self.advance_branch(branch, commit, shapes, head)

    def create_branch(self):
        self.create_ref(api.branch, self.branches, f"b{self.rng.randrange(3)}")

    def create_tag(self):
        self.create_ref(api.tag, self.tags, f"v{self.rng.randrange(2)}")

    def create_ref(self, command, refs, name):
        commit = self.rng.choice([commit for commit in self.shapes if commit in self.find_reachable()])
        if commit in self.expired or refs.get(name, commit) != commit:
            with pytest.raises(NotFoundError if commit in self.expired else ConflictError):
                command(f"d@{commit}", name, store=self.store)
        else:
            refs |= command(f"d@{commit}", name, store=self.store)

    def delete_ref(self):
        command, refs = self.rng.choice([(api.branch, self.branches), (api.tag, self.tags)])
        if names := sorted(refs.keys() - {"main"}):
            name = self.rng.choice(names)
            assert command("d", name, delete=True, store=self.store) == {name: refs.pop(name)}

    def merge_branches(self):
        if len(self.branches) < 2:
            return self.create_branch()
        into, source = self.rng.sample(sorted(self.branches), 2)
        ours, theirs = self.branches[into], self.branches[source]
        prefer = self.rng.choice([None, None, "ours", "theirs"])
        bases, shapes, has_conflict = self.find_merge_bases(ours, theirs), {}, False
        for name in self.shapes[ours].keys() | self.shapes[theirs].keys():
            our_number, their_number = self.shapes[ours].get(name), self.shapes[theirs].get(name)
            base_numbers = {self.shapes[base].get(name) for base in bases}
            is_conflict = our_number != their_number and base_numbers not in ({our_number}, {their_number})
            has_conflict |= is_conflict
            takes_theirs = base_numbers == {our_number} or (is_conflict and prefer == "theirs")
            number = their_number if takes_theirs else our_number
            shapes |= {} if number is None else {name: number}
        if bases & self.expired or (has_conflict and not prefer):
            with pytest.raises(NotFoundError if bases & self.expired else ConflictError):
                api.merge(f"d@{source}", into=into, prefer=prefer, store=self.store)
            return self.merge_outcomes.add("rejected")
        result = api.merge(f"d@{source}", into=into, prefer=prefer, store=self.store)
        expected = "up to date" if theirs in bases else "fast-forward" if ours in bases else "merged"
        assert result.outcome == expected
        self.merge_outcomes.add(result.outcome)
        return self.advance_branch(into, result.commit, shapes, ours, theirs)

    def collect_garbage(self):
        if should_expire := self.rng.random() < 0.3:
            heads = self.branches.values()
            bases = {base for head in heads for other in heads for base in self.find_merge_bases(head, other)}
            self.expired |= self.find_reachable() - bases - set(self.tags.values())
        api.gc(grace=0, expire=0 if should_expire else None, store=self.store)
        unexpired, store = self.find_reachable() - self.expired, open_store(self.store.url)
        for commit in unexpired:
            assert read_numbers(store.dataset(f"d@{commit}")) == self.shapes[commit]
        assert {path.split("/")[2] for path in list_paths(store, "commits")} == self.find_reachable()
        object_hashes = {path.split("/")[2] for path in list_paths(store, "objects")}
        numbers = {number for commit in unexpired for number in self.shapes[commit].values()}
        assert len(object_hashes) == len(numbers)

    def advance_branch(self, branch, commit, shapes, *parents):
        actual = read_numbers(self.store.dataset(f"d@{branch}"))
        assert actual == self.shapes.setdefault(commit, shapes) == shapes
        self.ancestors[commit] = {commit}.union(*(self.ancestors[parent] for parent in parents))
        self.branches[branch] = commit

    def find_reachable(self):
        return set().union(*(self.ancestors[commit] for commit in (self.branches | self.tags).values()))

    def find_merge_bases(self, first, second):
        common = self.ancestors[first] & self.ancestors[second]
        return common.difference(*(self.ancestors[commit] - {commit} for commit in common))


def run_state_machine(store, seed, step_count):
    machine = StateMachine(store, seed)
    for _ in range(step_count):
        machine.run_step()
    machine.collect_garbage()
    assert find_corruption(store) == []
    return machine.merge_outcomes


@pytest.fixture(autouse=True)
def deep_trees_without_fsync(monkeypatch):
    monkeypatch.setattr(manifest, "MAX_LEAF_SIZE", 2)
    monkeypatch.setattr(fsync, "_fsync_path", lambda _: None)


@pytest.mark.parametrize("seed", range(3))
def test_store_matches_the_model(store, seed):
    assert run_state_machine(store, seed, 120) == {"up to date", "fast-forward", "merged", "rejected"}


def test_store_matches_the_model_on_s3(s3_bucket):
    assert run_state_machine(open_store(s3_bucket, create=True), 0, 8)
