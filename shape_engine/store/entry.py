"""Entries: the record that a commit keeps for each shape."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from ..errors import UsageError
from ..ops.core.normalization import Placement
from ..ops.core.registry import parse_spec
from ..ops.core.spec import Spec, resolve_dependencies
from .layout import decode_record, encode_json

# The key in `Entry.extras` of the symmetric ground truth, in which left and right are exchanged.
MIRRORED_TRUTH_EXTRA = "mirrored_truth"


@dataclass(frozen=True)
class ObjectRef:
    """A reference to an immutable object, sufficient to read its chunks directly.

    Attributes:
        hash: The content hash.
        arrays: The layout ("dtype", "shape" and "rows" per chunk) of each array, by name.
        attributes: The object's JSON attributes.
        size: The total size of the arrays in bytes.
    """

    hash: str
    arrays: Mapping[str, Mapping[str, Any]]
    attributes: Mapping[str, Any]
    size: int

    def to_json(self) -> dict[str, Any]:
        """Return the JSON object that represents this reference in an entry."""
        return {"hash": self.hash, "arrays": self.arrays, "attributes": self.attributes, "size": self.size}

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Self:
        """Invert `to_json`."""
        return cls(record["hash"], record["arrays"], record["attributes"], record["size"])


@dataclass(frozen=True)
class StoredOperator:
    """An operator's result, with the algorithm version and the operator key that it was computed under."""

    version: int
    key: str
    object: ObjectRef

    def to_json(self) -> dict[str, Any]:
        """Return the JSON object that represents this operator in an entry."""
        return {"version": self.version, "key": self.key, "object": self.object.to_json()}

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Self:
        """Invert `to_json`."""
        return cls(record["version"], record["key"], ObjectRef.from_json(record["object"]))


class ParentCommit(NamedTuple):
    """The dataset, and the hash of its commit, that a shape was derived from."""

    dataset: str
    commit: str


@dataclass(frozen=True)
class Entry:
    """One shape of a dataset.

    Attributes:
        shape: The Shape as it was read from its file.
        placement: The normalization that precedes every operator.
        truth: The GroundTruth.
        space: The label space of `truth`.
        reference: The name of the shape on which those labels are defined.
        split: The name of the split.
        category: The shape's class.
        metadata: The other columns of the metadata table.
        origin: A source file's name and digest, or a parent shape and a derivation.
        extras: Other objects by name, such as symmetric ground truth or the barycentric map to a parent.
        operators: The stored results by canonical spec string.
    """

    shape: ObjectRef
    placement: Placement = field(default_factory=Placement)
    truth: ObjectRef | None = None
    space: str | None = None
    reference: str | None = None
    split: str | None = None
    category: str | None = None
    metadata: Mapping[str, str] = field(default_factory=dict)
    origin: Mapping[str, Any] = field(default_factory=dict)
    extras: Mapping[str, ObjectRef] = field(default_factory=dict)
    operators: Mapping[str, StoredOperator] = field(default_factory=dict)

    @property
    def sizes(self) -> tuple[int, int]:
        """The vertex count and the face count of the source file."""
        return self.shape.arrays["vertices"]["shape"][0], self.shape.arrays["faces"]["shape"][0]

    @property
    def is_part(self) -> bool:
        """Whether the shape was derived as a partial shape or a scan of its parent."""
        return bool(self.origin.get("partial"))

    @property
    def parent_commit(self) -> ParentCommit | None:
        """The commit that contains the shape's parent; None unless the shape was derived."""
        parent = self.origin.get("parent")
        return ParentCommit(parent["dataset"], parent["commit"]) if parent else None

    def compute_key(self, spec: Spec[Any]) -> str:
        """Return the operator key of `spec` on this shape. Its dependencies must be in `operators`."""
        input_hashes = [self.operators[str(dependency)].object.hash for dependency in spec.needs()]
        return spec.compute_key(input_hashes or [self.shape.hash], self.placement)

    def find_missing(self, specs: Iterable[Spec[Any]]) -> list[Spec[Any]]:
        """Return the absent or stale specs among `specs` and their dependencies, in dependency order."""
        requested = list(specs)
        missing: list[Spec[Any]] = []
        for spec in resolve_dependencies(self._select_stored_spec(spec, requested) for spec in requested):
            stored = self.operators.get(str(spec))
            has_missing_input = any(dependency in missing for dependency in spec.needs())
            if stored is None or has_missing_input or stored.key != self.compute_key(spec):
                missing.append(spec)
        return missing

    def _select_stored_spec(self, spec: Spec[Any], requested: Collection[Spec[Any]]) -> Spec[Any]:
        """A quantized result is not stored if the full-precision one is stored or requested."""
        unquantized = spec.get_unquantized_spec()
        if unquantized is None or str(spec) in self.operators:
            return spec
        return unquantized if str(unquantized) in self.operators or unquantized in requested else spec

    def list_dependencies(self, spec_string: str) -> list[str]:
        """Return the spec strings of the stored operators that `spec_string` transitively depends on.

        If this process does not know the operator, all the other stored operators are returned.
        """
        try:
            dependencies = resolve_dependencies([parse_spec(spec_string, trusted=False)])[:-1]
        except UsageError:
            return [other for other in self.operators if other != spec_string]
        return [other for other in map(str, dependencies) if other in self.operators]

    def remove_operators(self, spec_strings: Collection[str]) -> Self:
        """Return a copy of this entry without the operators in `spec_strings`."""
        remaining = {name: stored for name, stored in self.operators.items() if name not in spec_strings}
        return replace(self, operators=remaining)

    def list_objects(self) -> dict[str, ObjectRef]:
        """Return every referenced object by description: "the shape", "the labels", a spec string, ..."""
        refs = {"the shape": self.shape} | ({"the labels": self.truth} if self.truth else {})
        refs |= {f"the extra {name}": ref for name, ref in self.extras.items()}
        return refs | {spec_string: stored.object for spec_string, stored in self.operators.items()}

    def encode(self) -> bytes:
        """Return the stored record as one line of canonical JSON."""
        placement = self.placement
        scaling = {"scale": placement.scale, "unit": placement.unit}
        record = {
            "shape": self.shape.to_json(),
            "placement": {**scaling, "max_vertices": placement.max_vertices},
            "truth": self.truth and self.truth.to_json(),
            "space": self.space,
            "reference": self.reference,
            "split": self.split,
            "category": self.category,
            "metadata": dict(self.metadata),
            "origin": dict(self.origin),
            "extras": {name: ref.to_json() for name, ref in self.extras.items()},
            "operators": {name: stored.to_json() for name, stored in self.operators.items()},
        }
        return encode_json(record)

    @classmethod
    def decode(cls, line: bytes) -> Self:
        """Invert `encode`.

        Raises:
            StoreError: If a key is missing or unknown.
        """
        with decode_record(line, "entry") as get:
            placement, truth, operators = get("placement"), get("truth"), get("operators")
            return cls(
                ObjectRef.from_json(get("shape")),
                Placement(placement["scale"], placement["unit"], placement["max_vertices"]),
                truth and ObjectRef.from_json(truth),
                space=get("space"),
                reference=get("reference"),
                split=get("split"),
                category=get("category"),
                metadata=get("metadata"),
                origin=get("origin"),
                extras={name: ObjectRef.from_json(ref) for name, ref in get("extras").items()},
                operators={name: StoredOperator.from_json(stored) for name, stored in operators.items()},
            )
