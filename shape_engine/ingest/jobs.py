"""The jobs that the coordinator sends to workers, and the outcomes that workers return."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from ..ops.core.ground_truth import GroundTruth
from ..ops.core.normalization import Placement
from ..ops.core.result import Result
from ..ops.core.shape import Shape
from ..ops.core.spec import CleanedSurface
from ..store.entry import Entry, StoredOperator
from ..store.store import Store
from ..store.writer import Writer


@dataclass(frozen=True)
class PendingShape:
    """A shape that a job has produced and that is not stored yet.

    Attributes:
        shape: None refers to the shape already stored as `name`, which keeps its ground truth and extras.
        fields: the `Entry` fields to set, such as `placement`, `space` or `origin`. An omitted field
            keeps its value in the dataset.
    """

    name: str
    shape: Shape | None
    ground_truth: GroundTruth | None = None
    fields: Mapping[str, Any] = field(default_factory=dict)
    extras: Mapping[str, Result] = field(default_factory=dict)


@dataclass(frozen=True)
class Job:
    """A small picklable description of one or more shapes. Subclasses contain names and refs, not arrays.

    Attributes:
        name: the name under which a failure of the whole job is reported.
        vertex_count: the estimate for its largest shape, used to order jobs and to budget memory.
    """

    name: str
    vertex_count: int

    @property
    def file(self) -> str | None:
        """The display path to report in a failure."""
        return None

    def iter_shapes(self, store: Store) -> Iterable[PendingShape]:
        """Produce the shapes, on a worker. Shapes yielded before an exception are kept."""
        raise NotImplementedError

    def is_reachable(self) -> bool:
        """Return whether this process can read the job's inputs."""
        return True

    def stage_inputs(self, store: Store, writer: Writer) -> Self:
        """Copy the inputs into the store, on the coordinator, and return a job that reads the copies."""
        return self


@dataclass(frozen=True)
class StoredShape(Job):
    """A shape that is already in the dataset. It is sent to a worker only if it lacks an operator."""

    fields: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def from_entry(cls, name: str, entry: Entry, **fields: Any) -> Self:
        """Create the job for a stored entry. `fields` are the `Entry` fields to change."""
        return cls(name, get_cleaned_sizes(entry)[0], fields)

    def iter_shapes(self, store: Store) -> Iterable[PendingShape]:
        """Yield a reference to the stored shape."""
        yield PendingShape(self.name, None, fields=self.fields)


@dataclass(frozen=True)
class Failure:
    """A shape that failed, and whose entry is therefore unchanged."""

    name: str
    file: str | None
    reason: str

    @classmethod
    def from_message(cls, name: str, file: str | None, message: str) -> Self:
        """Create a failure from an error message, without the message's `file` prefix."""
        return cls(name, file, message.removeprefix(f"{file}: "))


@dataclass(frozen=True)
class EntryUpdate:
    """A worker's result for one shape, as a change that applies to any later state of the branch.

    Attributes:
        computed_on: the shape hash and the normalization that `operators` were computed for.
        computed: the spec strings that were computed, as opposed to found in the result cache.
        replaced: whether a different shape had this name.
        dropped: the spec strings of stale operators whose class is not available to recompute them.
    """

    name: str
    fields: Mapping[str, Any]
    computed_on: tuple[str, Placement]
    operators: Mapping[str, StoredOperator] = field(default_factory=dict)
    computed: tuple[str, ...] = ()
    replaced: bool = False
    dropped: tuple[str, ...] = ()

    def __call__(self, current: Entry | None) -> Entry | None:
        """Apply the update to the branch's `current` entry. None means that there is no entry."""
        if current is None:
            return Entry(**self.fields, operators=self.operators) if "shape" in self.fields else None
        entry = replace(current, **self.fields)
        if (entry.shape.hash, entry.placement) != self.computed_on:
            # A concurrent commit replaced the shape, so these operators no longer apply.
            return entry
        compatible = (current.shape.hash, current.placement) == self.computed_on and all(
            stored.object.hash == self.operators.get(spec_string, stored).object.hash
            for spec_string, stored in current.operators.items()
        )
        return replace(entry, operators={**(current.operators if compatible else {}), **self.operators})


type Outcomes = list[EntryUpdate | Failure]


def get_cleaned_sizes(entry: Entry) -> tuple[int, int]:
    """Return the vertex and face counts of the cleaned surface if it is stored, else those of the shape."""
    if surface := entry.operators.get(CleanedSurface.kind):
        arrays = surface.object.arrays
        return arrays["vertices"]["shape"][0], entry.sizes[1] and arrays["triangles"]["shape"][0]
    return entry.sizes
