"""The commits that derived shapes reference through `origin.parent`, in other datasets of their store."""

from collections.abc import Callable, Iterable

from .entry import Entry, ParentCommit
from .manifest import Manifests


class ParentCommits:
    """Finds the parent commits of manifests, reading each node once.

    Args:
        manifests: The reader of manifests.
    """

    def __init__(self, manifests: Manifests) -> None:
        self._manifests = manifests
        self._by_node: dict[str, frozenset[ParentCommit]] = {}

    def find(self, root: str) -> frozenset[ParentCommit]:
        """Return the commits that the shapes in the manifest `root` were directly derived from.

        Raises:
            CorruptionError: If a node is unreadable.
        """
        new_nodes = []
        for digest, node in self._manifests.iter_nodes(root, self._by_node):
            # The substring test spares decoding the entries of ingested shapes.
            entries = (Entry.decode(row.line) for row in node.rows.values() if b'"parent":' in row.line)
            parents = frozenset(filter(None, (entry.parent_commit for entry in entries)))
            new_nodes.append((digest, parents, [child.hash for child in node.children.values()]))
        # Breadth-first order, reversed, has children before their nodes.
        for digest, parents, children in reversed(new_nodes):
            self._by_node[digest] = parents.union(*(self._by_node[child] for child in children))
        return self._by_node[root]


def find_closure(commits: Iterable[str], list_references: Callable[[str], Iterable[str]]) -> set[str]:
    """Return `commits` and all that they transitively reference, by hash."""
    visited, pending = set(), list(commits)
    while pending:
        if (digest := pending.pop()) not in visited:
            visited.add(digest)
            pending += list_references(digest)
    return visited
