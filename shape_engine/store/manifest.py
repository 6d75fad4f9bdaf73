"""Manifests: a dataset's entries in a Merkle trie, keyed by the hexadecimal digits of each name's hash.

Reading or changing one shape touches only the nodes on its path. The tree's structure depends on its
entries alone, so equal subtrees have equal hashes and a comparison skips them.
"""

import gzip
import hashlib
import zlib
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple, Self

from .backends.base import Backend, Stream
from .entry import Entry, ParentCommit
from .errors import CorruptionError
from .layout import compute_hash, decode_record, encode_json, get_hashed_path

MAX_LEAF_SIZE = 32
_NODE_CACHE_SIZE = 512

# Maps a shape's entry (None if it has none) to its new entry (None to remove the shape).
type Change = Callable[[Entry | None], Entry | None]
# Receives the hash of an unreadable node and the error.
type CorruptionHandler = Callable[[str, CorruptionError], None]


class Row(NamedTuple):
    """An encoded entry and its split, which a listing can then read without decoding the entry."""

    split: str | None
    line: bytes


class Subtree(NamedTuple):
    """A node's hash and the number of shapes below it."""

    hash: str
    shape_count: int


@dataclass(frozen=True)
class Node:
    """A node of a manifest. Its `len` is the number of shapes below it.

    Attributes:
        rows: The entries of a leaf node, by shape name.
        children: The subtrees of an internal node, by the next digit of the names' hashes.
    """

    rows: Mapping[str, Row] = field(default_factory=dict)
    children: Mapping[str, Subtree] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.rows) + sum(child.shape_count for child in self.children.values())

    def encode(self) -> bytes:
        """Return the uncompressed content: a JSON header line, then one line per entry."""
        rows = sorted(self.rows.items())
        children = {digit: [child.hash, child.shape_count] for digit, child in self.children.items()}
        header = {"children": children, "shapes": [[name, row.split] for name, row in rows]}
        return b"\n".join([encode_json(header), *(row.line for _, row in rows)])

    @classmethod
    def decode(cls, content: bytes) -> Self:
        """Invert `encode`.

        Raises:
            StoreError: If a key of the header is missing or unknown.
        """
        header, *lines = content.split(b"\n")
        with decode_record(header, "manifest node") as get:
            rows = {name: Row(split, line) for (name, split), line in zip(get("shapes"), lines, strict=True)}
            return cls(rows, {digit: Subtree(*child) for digit, child in get("children").items()})


class Manifests:
    """Reads the manifests of a store. A manifest is identified by the hash of its root node.

    Args:
        backend: The store's back end.
        use_cache: Whether a remote back end may use its local cache.

    Attributes:
        get_node: A memoized function from a hash to its Node. It raises CorruptionError if the node is
            missing or fails its checksum.
    """

    def __init__(self, backend: Backend, *, use_cache: bool = True) -> None:
        self._backend = backend
        self._use_cache = use_cache
        self.get_node = lru_cache(_NODE_CACHE_SIZE)(self._read_node)

    def find_entry(self, root: str, name: str) -> Entry | None:
        """Return the entry of the shape `name` in the manifest `root`, or None."""
        node = self.get_node(root)
        for digit in _hash_name(name):
            if digit not in node.children:
                break
            node = self.get_node(node.children[digit].hash)
        return _decode_row(node.rows.get(name))

    def iter_nodes(
        self, root: str, skip: Container[str] = (), on_corruption: CorruptionHandler | None = None
    ) -> Iterator[tuple[str, Node]]:
        """Yield the hash and the node of each node of a manifest, breadth first.

        Args:
            root: The hash of the root node.
            skip: The hashes of the subtrees to omit.
            on_corruption: Called for an unreadable node, which is then yielded as an empty one.

        Raises:
            CorruptionError: If a node is unreadable and `on_corruption` is None.
        """

        def read_node(digest: str) -> Node:
            try:
                return self.get_node(digest)
            except CorruptionError as error:
                if on_corruption is None:
                    raise
                on_corruption(digest, error)
                return Node()

        frontier = [root]
        while level := [digest for digest in frontier if digest not in skip]:
            frontier = []
            for digest, node in zip(level, self._backend.map(read_node, level), strict=True):
                frontier += [child.hash for child in node.children.values()]
                yield digest, node

    def iter_rows(self, root: str) -> Iterator[tuple[str, Row]]:
        """Yield the name and the row of each shape in the manifest `root`, in arbitrary order."""
        for _, node in self.iter_nodes(root):
            yield from node.rows.items()

    def iter_differences(
        self, old_root: str | None, new_root: str | None
    ) -> Iterator[tuple[str, Entry | None, Entry | None]]:
        """Yield (name, old entry, new entry) for each shape that differs. A root of None is an empty tree."""
        if old_root == new_root:
            return
        roots = old_root, new_root
        sides = [self.get_node(root).children if root else {} for root in roots]
        if all(sides) or (any(sides) and None in roots):
            for digit in sorted(sides[0].keys() | sides[1].keys()):
                child_roots = [children[digit].hash if digit in children else None for children in sides]
                yield from self.iter_differences(*child_roots)
            return
        old_rows, new_rows = (dict(self.iter_rows(root)) if root else {} for root in roots)
        for name in sorted(old_rows.keys() | new_rows.keys()):
            if old_rows.get(name) != new_rows.get(name):
                yield name, _decode_row(old_rows.get(name)), _decode_row(new_rows.get(name))

    def _read_node(self, digest: str) -> Node:
        path = get_hashed_path("manifests", digest)

        def decode(file: Stream) -> Node:
            try:
                content = gzip.decompress(file.read())
            except (gzip.BadGzipFile, EOFError, zlib.error):
                content = b""
            if compute_hash(content) != digest:
                raise CorruptionError(f"{path} fails its checksum")
            return Node.decode(content)

        return self._backend.fetch(path, decode, use_cache=self._use_cache)


class ManifestTraversal:
    """A traversal of many manifests that visits each node, and each distinct entry, once.

    Attributes:
        visited_nodes: The node hashes of the manifests that have been traversed completely.
    """

    def __init__(self) -> None:
        self.visited_nodes: set[str] = set()
        self._visited_rows: set[bytes] = set()

    def iter_new_rows(
        self, manifests: Manifests, root: str, on_corruption: CorruptionHandler | None = None
    ) -> Iterator[tuple[str, Row]]:
        """Yield the names and rows in the manifest `root` not yet visited. See `Manifests.iter_nodes`."""
        new_nodes = []
        for digest, node in manifests.iter_nodes(root, self.visited_nodes, on_corruption):
            new_nodes.append(digest)
            for name, row in node.rows.items():
                fingerprint = hashlib.sha256(ascii(name).encode() + row.line).digest()
                if fingerprint not in self._visited_rows:
                    self._visited_rows.add(fingerprint)
                    yield name, row
        # Recorded last, so that a failed traversal does not hide its unvisited subtrees from the next one.
        self.visited_nodes.update(new_nodes)


class ManifestEdit:
    """A manifest with changes applied, in memory.

    Args:
        manifests: Reads the original manifest.
        root: The hash of the original root node; None for an empty manifest.
        changes: The change to each shape, by name.

    Attributes:
        root: The hash of the new root node.
        files: The compressed content of the new nodes, by hash.
        new_objects: A description of each object that an entry gained, by hash.
        new_parents: The parent commits that entries gained.
    """

    def __init__(self, manifests: Manifests, root: str | None, changes: Mapping[str, Change]) -> None:
        self._manifests = manifests
        self._changes = changes
        self.files: dict[str, bytes] = {}
        self.new_objects: dict[str, str] = {}
        self.new_parents: set[ParentCommit] = set()
        root_node = self._apply_changes(manifests.get_node(root) if root else Node(), list(changes), 0)
        self.root = self._add_node(root_node, 0).hash

    def _apply_changes(self, node: Node, names: Iterable[str], depth: int) -> Node:
        if not node.children:
            rows = dict(node.rows)
            for name in names:
                self._apply_change(rows, name)
            return Node(rows)
        unchanged, changed = dict(node.children), {}
        for digit, group in _group_by_digit(names, depth).items():
            child = self._manifests.get_node(unchanged.pop(digit).hash) if digit in unchanged else Node()
            changed[digit] = self._apply_changes(child, group, depth + 1)
        if len(Node(children=unchanged)) + sum(map(len, changed.values())) <= MAX_LEAF_SIZE:
            # Collapse into a leaf node, so that the structure does not depend on the edit history.
            rows = {name: row for leaf in changed.values() for name, row in leaf.rows.items()}
            for subtree in unchanged.values():
                rows.update(self._manifests.iter_rows(subtree.hash))
            return Node(rows)
        added = {digit: self._add_node(child, depth + 1) for digit, child in changed.items() if child}
        return Node(children=unchanged | added)

    def _apply_change(self, rows: dict[str, Row], name: str) -> None:
        old_entry = _decode_row(rows.pop(name, None))
        old_hashes = {ref.hash for ref in old_entry.list_objects().values()} if old_entry else set()
        if new_entry := self._changes[name](old_entry):
            rows[name] = Row(new_entry.split, new_entry.encode())
            for description, ref in new_entry.list_objects().items():
                if ref.hash not in old_hashes:
                    self.new_objects[ref.hash] = f"{description} of {name}"
            if (parent := new_entry.parent_commit) and parent != (old_entry and old_entry.parent_commit):
                self.new_parents.add(parent)

    def _add_node(self, node: Node, depth: int) -> Subtree:
        """Add `node` to `files`, splitting it if it has too many rows."""
        if len(node.rows) > MAX_LEAF_SIZE:
            children = {
                digit: self._add_node(Node({name: node.rows[name] for name in group}), depth + 1)
                for digit, group in _group_by_digit(node.rows, depth).items()
            }
            node = Node(children=children)
        digest = compute_hash(content := node.encode())
        self.files[digest] = compress_node(content)
        return Subtree(digest, len(node))


def make_constant_change(entry: Entry | None) -> Change:
    """Return the change that sets a shape's entry to `entry` unconditionally. None removes the shape."""
    return lambda _: entry


def compress_node(content: bytes) -> bytes:
    """Return the stored form of an encoded node."""
    return gzip.compress(content, compresslevel=1, mtime=0)


def _hash_name(name: str) -> str:
    return compute_hash(name.encode(errors="surrogatepass"))


def _group_by_digit(names: Iterable[str], depth: int) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for name in names:
        groups[_hash_name(name)[depth]].append(name)
    return groups


def _decode_row(row: Row | None) -> Entry | None:
    return None if row is None else Entry.decode(row.line)
