"""The job that reads one source's files into a shape with its ground truth."""

import hashlib
import json
import posixpath
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Self

import numpy as np

from ..errors import ShapeError
from ..io.labels import check_labels, read_ground_truth, read_symmetric_ground_truth
from ..io.loading import load_shape
from ..io.reading import READER_VERSION
from ..io.size_estimate import estimate_vertex_count
from ..io.sources.discovery import Source
from ..io.sources.files import SourceFile, prefix_errors
from ..io.symmetry import SYMMETRY_EXTRA, Symmetry
from ..io.vertex_order import check_vertex_order
from ..ops.cleaning.extent import SharedLength
from ..ops.core.label_spaces import LabelSpace
from ..ops.core.result import Payload, Result
from ..ops.core.shape import Shape
from ..ops.geometry.raster import triangulate_scan
from ..store.entry import MIRRORED_TRUTH_EXTRA, ObjectRef
from ..store.store import Store
from ..store.writer import Writer
from .jobs import Job, PendingShape
from .settings import IngestSettings

_SIDECAR_EXTENSIONS = {"txt": ("txt",), "vts": ("vts", "sym.vts")}


@dataclass(frozen=True)
class FileJob(Job):
    """A source to read.

    Attributes:
        fields: the `Entry` fields to set, such as the split.
        space: the label space. None for an unlabelled shape, and for a reference, which defines its own.
        reference_shape: the shape whose vertex order identity labels must match.
    """

    source: Source
    settings: IngestSettings
    fields: Mapping[str, Any]
    symmetry: Symmetry | None
    space: LabelSpace | None = None
    reference_shape: ObjectRef | None = None
    shared_length: SharedLength | None = None

    @classmethod
    def from_source(
        cls, source: Source, settings: IngestSettings, fields: Mapping[str, Any], symmetry: Symmetry | None
    ) -> Self:
        """Create the job, keeping only the label sidecar files that `settings.labels` reads."""
        extensions = _SIDECAR_EXTENSIONS.get(settings.labels or "", ())
        source = replace(
            source, label_files={key: file for key, file in source.label_files.items() if key in extensions}
        )
        vertex_count = estimate_vertex_count(source)
        if settings.max_vertices:
            # Cleaning processes every vertex, but uses far less memory per vertex than the operators.
            vertex_count = min(vertex_count, settings.max_vertices + vertex_count // 8)
        return cls(source.name, vertex_count, source, settings, fields, symmetry)

    @property
    def file(self) -> str:
        """The display path of the shape's file."""
        return self.source.file.display_path

    def compute_origin(self) -> dict[str, Any]:
        """Read the files and return the entry's origin: all that determines the shape and its ground truth.

        The keys are part of the store format.

        Raises:
            ShapeError: if a file cannot be read.
        """
        digest = hashlib.sha256()
        for file in self._list_files():
            digest.update(f"{file.size}:".encode())
            digest.update(file.read())
        return {
            "file": posixpath.basename(self.file),
            "digest": digest.hexdigest(),
            "reader": READER_VERSION,
            "settings": self.settings.to_json(),
        }

    def iter_shapes(self, store: Store) -> Iterator[PendingShape]:
        """Yield the source's shape. Raises ShapeError if the shape or its labels are invalid."""
        source, settings = self.source.to_inline(), self.settings
        loaded = load_shape(
            source,
            scale=settings.scale,
            units=settings.units,
            max_vertices=settings.max_vertices,
            intrinsics=settings.intrinsics,
        )
        shape = triangulate_scan(loaded.shape)
        fields = {**self.fields, "placement": loaded.operators.placement, "space": None, "reference": None}
        if self.shared_length:
            fields["placement"] = self.shared_length.resolve_placement(shape, loaded.operators.placement)
        fields["origin"] = replace(self, source=source).compute_origin()
        ground_truth = None
        extras: dict[str, Result] = {}
        if settings.labels:
            vertex_count = len(shape.vertices)
            ground_truth = read_ground_truth(settings.labels, source, vertex_count)
            space = self.space or LabelSpace.from_reference(
                self.name, settings.labels, vertex_count, len(ground_truth.labels)
            )
            check_labels(ground_truth, self.file, space)
            if settings.labels == "identity" and self.reference_shape:
                reference_shape = _load_shape(store, json.dumps(self.reference_shape.to_json()))
                with prefix_errors(self.file):
                    check_vertex_order(shape, reference_shape, space.reference)
            if self.symmetry:
                extras[SYMMETRY_EXTRA] = self.symmetry
                extras[MIRRORED_TRUTH_EXTRA] = self.symmetry.mirror_ground_truth(ground_truth, space.count)
            elif symmetric_truth := read_symmetric_ground_truth(source, vertex_count):
                check_labels(symmetric_truth, source.label_files["sym.vts"].display_path, space)
                extras[MIRRORED_TRUTH_EXTRA] = symmetric_truth
            fields |= {"space": space.name, "reference": space.reference}
        yield PendingShape(self.name, shape, ground_truth, fields, extras)

    def is_reachable(self) -> bool:
        """Return whether this process can read every file that is not staged."""
        try:
            for file in self._list_files():
                if not isinstance(file, _StagedFile):
                    file.read(1)
        except ShapeError:
            return False
        return True

    def stage_inputs(self, store: Store, writer: Writer) -> Self:
        """Copy the files into the store, and return a job that reads the copies."""

        def stage_file(file: SourceFile) -> SourceFile:
            if isinstance(file, _StagedFile):
                return file
            ref = writer.put(Payload({"bytes": np.frombuffer(file.read(), np.uint8)}, {}))
            return _StagedFile(file.display_path, file.size, file.version_token, store, ref)

        source = self.source
        dependent_files = {path: stage_file(file) for path, file in source.dependent_files.items()}
        sidecars = {extension: stage_file(file) for extension, file in source.label_files.items()}
        staged = replace(
            source, file=stage_file(source.file), dependent_files=dependent_files, label_files=sidecars
        )
        return replace(self, source=staged)

    def _list_files(self) -> list[SourceFile]:
        other_files = [*sorted(self.source.dependent_files.items()), *sorted(self.source.label_files.items())]
        return [self.source.file, *(file for _, file in other_files)]


@lru_cache(maxsize=1)
def _load_shape(store: Store, ref_json: str) -> Shape:
    """Takes the reference as JSON, because an ObjectRef is not hashable."""
    return Shape.unpack(store.read(ObjectRef.from_json(json.loads(ref_json))))


@dataclass(frozen=True)
class _StagedFile(SourceFile):
    """A copy in the store. No commit references it, so garbage collection removes it later."""

    store: Store
    ref: ObjectRef

    def _fetch(self, count: int) -> bytes:
        return self.store.read(self.ref).arrays["bytes"][:count].tobytes()
