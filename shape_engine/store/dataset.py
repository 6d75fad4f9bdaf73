"""A dataset at one commit, and the records of its shapes."""

import shlex
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, overload

from natsort import natsorted

from ..errors import NotFoundError, UsageError, suggest
from ..ops.core.ground_truth import GroundTruth
from ..ops.core.normalization import Placement
from ..ops.core.operator_cache import run_spec
from ..ops.core.registry import parse_spec
from ..ops.core.result import Payload, Result
from ..ops.core.shape import Shape
from ..ops.core.spec import CleanedSurface, Spec
from .entry import Entry, ObjectRef
from .errors import CorruptionError
from .refs import MAIN
from .repository import Repository


class Dataset(Mapping[str, "Record"]):
    """An immutable mapping from shape names, in natural order, to records. Later commits do not affect it.

    Attributes:
        store: The store that contains the dataset.
        name: The name of the dataset.
        commit: The hash of the commit.
        branch: The branch that it was opened by; None for a tag or a commit.
        manifest: The hash of the manifest's root node.
    """

    def __init__(self, store: Repository, name: str, commit: str, branch: str | None = None) -> None:
        self.store = store
        self.name = name
        self.commit = commit
        self.branch = branch
        self.manifest = store.history.get_commit(commit).manifest
        self._splits: dict[str, str | None] | None = None

    def __repr__(self) -> str:
        return f"Dataset({self.name}@{self.commit[:12]} in {self.store.url})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Dataset, (self.store, self.name, self.commit, self.branch)

    def __len__(self) -> int:
        return len(self.store.manifests.get_node(self.manifest))

    def __iter__(self) -> Iterator[str]:
        return iter(self.get_splits())

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self.find_entry(name) is not None

    def __getitem__(self, name: str) -> "Record":
        if not isinstance(name, str):
            raise UsageError(f"a dataset is indexed by shape name, not by {name!r}; names() lists them")
        if (entry := self.find_entry(name)) is None:
            raise NotFoundError(f"the dataset {self.name} has no shape {name!r}. {suggest(name, self)}")
        return Record(self, name, entry)

    def get(self, name: str, default: Any = None) -> Any:
        """Return the record of the shape `name`, or `default`."""
        # The inherited method calls __getitem__, which lists every name to suggest one.
        entry = self.find_entry(name)
        return default if entry is None else Record(self, name, entry)

    def find_entry(self, name: str) -> Entry | None:
        """Return the entry of the shape `name`, or None."""
        return self.store.manifests.find_entry(self.manifest, name)

    def iter_entries(self) -> Iterator[tuple[str, Entry]]:
        """Iterate over every name and entry in arbitrary order, which is faster than lookups by name."""
        return ((name, Entry.decode(row.line)) for name, row in self.store.manifests.iter_rows(self.manifest))

    def get_splits(self) -> Mapping[str, str | None]:
        """Return each shape's split, by name in natural order."""
        if self._splits is None:
            splits = {name: row.split for name, row in self.store.manifests.iter_rows(self.manifest)}
            self._splits = {name: splits[name] for name in natsorted(sorted(splits))}
        return self._splits

    def names(self, split: str | None = None) -> list[str]:
        """Return the names of the shapes in `split` in natural order; "all" or None selects every shape."""
        return [
            name for name, shape_split in self.get_splits().items() if split in (None, "all", shape_split)
        ]

    def format_compute_command(self, specs: Iterable[Spec[Any] | str]) -> str:
        """Return the shell command that adds `specs`. For a tag or a commit, it first creates a branch."""
        branch = self.branch or f"from-{self.commit[:12]}"
        store_flags = ["--store", self.store.url]
        target = self.name if branch == MAIN else f"{self.name}@{branch}"
        operator_flags = [argument for spec in specs for argument in ("--op", str(spec))]
        commands = [["engine", "compute", *store_flags, "--dataset", target, *operator_flags]]
        if not self.branch:
            commands.insert(0, ["engine", "branch", *store_flags, f"{self.name}@{self.commit[:12]}", branch])
        return " && ".join(map(shlex.join, commands))


@dataclass(frozen=True, eq=False)
class Record:
    """One shape of a dataset. Each access reads from the store and returns new, writable arrays.

    `record[spec]` returns an operator's result, `spec in record` tests for one, and iteration yields the
    spec strings of the stored operators. A read raises CorruptionError if an object fails its checksum.
    """

    dataset: Dataset
    name: str
    entry: Entry = field(repr=False)

    @property
    def shape(self) -> Shape:
        """The shape as it was read from its file, before normalization."""
        return Shape.unpack(self._read(self.entry.shape, "the shape"))

    @property
    def truth(self) -> GroundTruth | None:
        """The ground truth, or None for an unlabelled shape."""
        return GroundTruth.unpack(self._read(self.entry.truth, "the labels")) if self.entry.truth else None

    @property
    def placement(self) -> Placement:
        """The normalization that precedes every operator."""
        return self.entry.placement

    @property
    def split(self) -> str | None:
        """The name of the shape's split, or None."""
        return self.entry.split

    @overload
    def cleaned[R: Result](self, spec: Spec[R]) -> R: ...
    @overload
    def cleaned(self, spec: str) -> Any: ...
    def cleaned(self, spec: str | Spec[Any]) -> Any:
        """Return the result of `spec` with one row per vertex of the cleaned surface.

        An operator that is stored only at another precision is quantized or recomputed from stored inputs,
        and an eigenbasis is truncated from a stored one with more eigenpairs.

        Raises:
            NotFoundError: If the operator is not stored. The message contains the command that adds it.
            UsageError: If `spec` matches several stored operators.
        """
        spec = parse_spec(spec)
        if spec_string := self.find_spec_string(spec):
            payload = self._read(self.entry.operators[spec_string].object, spec_string)
            return spec.result.unpack(payload)
        if (untruncated := self._find_untruncated(spec)) is not None:
            return spec.truncate(self.cleaned(untruncated))
        if (unquantized := self._find_unquantized(spec)) is not None:
            return spec.quantize(self.cleaned(unquantized))
        if self._has_quantized(spec):
            return run_spec(spec, [self.cleaned(dependency) for dependency in spec.needs()])
        raise NotFoundError(
            f"{self.name} in the dataset {self.dataset.name} has no operator {spec}. "
            f"With write access to the store, add it by:\n  {self.dataset.format_compute_command([spec])}"
        )

    def __contains__(self, spec: str | Spec[Any]) -> bool:
        spec = parse_spec(spec)
        finders = self.find_spec_string, self._find_untruncated, self._find_unquantized, self._has_quantized
        return any(find(spec) for find in finders)

    def __iter__(self) -> Iterator[str]:
        return iter(self.entry.operators)

    def __getitem__(self, spec: str | Spec[Any]) -> Any:
        """Return the result of `spec` like `cleaned`, but with one row per vertex of the source file."""
        result = self.cleaned(spec)
        surface = self.entry.operators.get(CleanedSurface.kind)
        if surface and surface.object.arrays["source_index"] == surface.object.arrays["surface_index"]:
            # Cleaning removed no vertex, so the surface need not be read.
            return result
        return result.to_source_indexing(self.cleaned(CleanedSurface()))

    def find_spec_string(self, spec: Spec[Any]) -> str | None:
        """Return the spec string that `spec` is stored under, with any fitted parameter filled in, or None.

        Raises:
            UsageError: If `spec` matches several stored operators.
        """
        if (spec_string := str(spec)) in self.entry.operators:
            return spec_string
        is_unfitted = spec.fitted_on() is not None
        required = {name: value for name, value in vars(spec).items() if value is not None or not is_unfitted}
        # A stored string may also predate a parameter, and so differ although it denotes the same spec.
        matches = [
            spec_string
            for spec_string, stored_spec in self._iter_known_specs(spec.kind)
            if all(getattr(stored_spec, name) == value for name, value in required.items())
        ]
        if len(matches) > 1:
            raise UsageError(f"{self.name} has several operators like {spec}; use {' or '.join(matches)}")
        return matches[0] if matches else None

    def _iter_known_specs(self, kind: str | None = None) -> Iterator[tuple[str, Spec[Any]]]:
        """Yield the string and the spec of each stored operator of `kind` that this process can parse."""
        for spec_string in self.entry.operators:
            if kind in (None, spec_string.partition(":")[0]):
                with suppress(UsageError):
                    yield spec_string, parse_spec(spec_string, trusted=False)

    def _find_untruncated(self, spec: Spec[Any]) -> Spec[Any] | None:
        """The smallest stored operator that `spec` is a truncation of."""
        sizes = {
            stored_spec: self.entry.operators[spec_string].object.size
            for spec_string, stored_spec in self._iter_known_specs(spec.kind)
            if spec.is_truncation_of(stored_spec)
        }
        return min(sizes, key=sizes.__getitem__, default=None)

    def _find_unquantized(self, spec: Spec[Any]) -> Spec[Any] | None:
        unquantized = spec.get_unquantized_spec()
        return unquantized if unquantized and self.find_spec_string(unquantized) else None

    def _has_quantized(self, spec: Spec[Any]) -> bool:
        return any(stored_spec.get_unquantized_spec() == spec for _, stored_spec in self._iter_known_specs())

    def _read(self, ref: ObjectRef, description: str) -> Payload:
        dataset, store = self.dataset, self.dataset.store
        try:
            return store.read(ref)
        except CorruptionError as error:
            store.require_unexpired(dataset.name, dataset.commit)
            command = shlex.join(["engine", "verify", "--store", store.url, "--repair"])
            subject = f"{description} of {self.name} in the dataset {dataset.name}"
            raise CorruptionError(f"cannot read {subject}: {error}. Run: {command}") from None
