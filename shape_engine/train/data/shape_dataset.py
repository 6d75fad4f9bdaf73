"""Stored shapes as tensors, for custom models and training loops."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset as TorchDataset

from ...errors import UsageError
from ...ops.core.arrays import Array
from ...ops.core.registry import parse_spec
from ...ops.core.spec import CleanedSurface, Spec
from ...ops.core.surface import Surface
from ...ops.geometry.graphs import build_edge_graph
from ...store.dataset import Dataset, Record
from ...store.splits import get_split_names

OperatorSelection = Mapping[str, str | Spec[Any]] | Sequence[str | Spec[Any]]
# This many times its own size from the origin, a shape starts to lose detail in float32.
_MAX_OFFSET_RATIO = 100


class ShapeDataset(TorchDataset[Any]):
    """A picklable map-style dataset over one commit. An item is `transform(record, ops)`.

    Args:
        ops: specs, or a mapping from names to specs.
        split: a split's name, or "all". A dataset without splits is all "train".
        transform: by default `to_tensors`.

    Raises:
        EngineError: if `split` has no shapes.
    """

    def __init__(
        self,
        dataset: Dataset,
        ops: OperatorSelection = (),
        split: str = "train",
        transform: Callable[[Record, OperatorSelection], Any] | None = None,
    ) -> None:
        self.dataset, self.ops, self.transform = dataset, _name_specs(ops), transform or to_tensors
        self.names = get_split_names(dataset, split)

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: int) -> Any:
        return self.transform(self.dataset[self.names[index]], self.ops)


def to_tensors(record: Record, ops: OperatorSelection = ()) -> dict[str, Tensor]:
    """A shape as dense tensors on its cleaned, scaled surface.

    There are `vertices`, `faces`, `normals`, `source_index` (each vertex's index in the file), `labels` (-1
    for none) if the shape has any, and `NAME_FIELD` for each array of each operator, such as
    `eigenbasis_vectors`. NAME is the operator's kind, or its key in `ops`.

    Raises:
        NotFoundError: if the store lacks one of `ops`.
    """
    surface = record.cleaned(CleanedSurface())
    arrays = {
        "vertices": _to_float32_positions(surface),
        "faces": surface.faces.astype(np.int64),
        "normals": surface.normals,
        "source_index": surface.source_index.astype(np.int64),
    }
    if (truth := record.truth) is not None:
        vertices, first_rows = np.unique(surface.surface_index[truth.vertices], return_index=True)
        arrays["labels"] = np.full(len(surface.vertices), -1, np.int64)
        arrays["labels"][vertices] = truth.labels[first_rows]
    for name, spec in _name_specs(ops).items():
        arrays |= {
            f"{name}_{field_name}": array for field_name, array in record.cleaned(spec).pack().arrays.items()
        }
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def to_pyg(record: Record, ops: OperatorSelection = ()) -> Any:
    """A shape as PyTorch Geometric's `Data`, laid out so that its batching keeps every field right.

    It has `pos`, `normal`, `face`, `edge_index`, `y` and `file_vertex`. Per-vertex arrays have vertices on
    their first axis, other arrays gain a first axis of 1, and a sparse field F becomes `F_index` and
    `F_weight`, with `F_bin` if it has several rows for each vertex.
    """
    from .pyg_data import ShapeData

    tensors, surface = to_tensors(record), record.cleaned(CleanedSurface())
    vertex_count = len(surface.vertices)
    data = ShapeData(
        pos=tensors["vertices"],
        normal=tensors["normals"],
        face=tensors["faces"].T.contiguous(),
        edge_index=_to_edges(build_edge_graph(surface.vertices, surface.triangles), vertex_count)[0],
        y=tensors.get("labels"),
        file_vertex=tensors["source_index"],
        name=record.name,
    )
    for name, spec in _name_specs(ops).items():
        result = record.cleaned(spec)
        for field_name, field in result.__dataclass_fields__.items():
            value, role = getattr(result, field_name), field.metadata.get("role")
            key = f"{name}_{field_name}"
            if (
                hasattr(value, "indptr")
                and value.shape[1] == vertex_count
                and value.shape[0] % vertex_count == 0
            ):
                data[f"{key}_index"], data[f"{key}_weight"], rows = _to_edges(
                    value, vertex_count, role == "form"
                )
                if value.shape[0] > vertex_count:
                    data[f"{key}_bin"] = rows
            elif hasattr(value, "indptr"):
                raise UsageError(
                    f"{spec.kind} has matrices between other vertex sets, which PyG cannot batch"
                )
            elif isinstance(value, np.ndarray):
                tensor = (
                    torch.from_numpy(value).float() if value.dtype.kind == "f" else torch.from_numpy(value)
                )
                if role == "indices":
                    data[f"{key}_index"] = tensor.long().flatten()
                else:
                    # An int64 tensor with this suffix would be batched as vertex indices.
                    key += "_values" if tensor.dtype == torch.int64 and key.endswith("_index") else ""
                    data[key] = tensor.movedim(field.metadata.get("axis", 0), 0) if role else tensor[None]
    return data


def _to_float32_positions(surface: Surface) -> Array:
    centre = surface.vertices.mean(axis=0)
    is_far = np.abs(centre).max() > _MAX_OFFSET_RATIO * np.ptp(surface.vertices, axis=0).max()
    return (surface.vertices - centre if is_far else surface.vertices).astype(np.float32)


def _to_edges(matrix: Any, vertex_count: int, stacked: bool = False) -> tuple[Tensor, Tensor, Tensor]:
    """(neighbour, vertex) pairs, as PyG passes messages; their values; and each one's row of its vertex.

    A vertex's rows are adjacent, unless whole (n, n) matrices are `stacked` one below the other.
    """
    entries = matrix.tocoo()
    if stacked:
        row, vertex = np.divmod(entries.row.astype(np.int64), vertex_count)
    else:
        vertex, row = np.divmod(entries.row.astype(np.int64), matrix.shape[0] // vertex_count)
    pairs = np.stack([entries.col.astype(np.int64), vertex])
    values = entries.data if entries.dtype.kind == "c" else entries.data.astype(np.float32)
    return torch.from_numpy(pairs), torch.from_numpy(values), torch.from_numpy(row)


def _name_specs(ops: OperatorSelection) -> dict[str, Spec[Any]]:
    if isinstance(ops, Mapping):
        return {name: parse_spec(spec) for name, spec in ops.items()}
    specs = [parse_spec(spec) for spec in ([ops] if isinstance(ops, str) else ops)]
    specs_by_name = {spec.kind.rpartition(".")[2].replace("-", "_"): spec for spec in specs}
    if len(specs_by_name) < len(specs):
        raise UsageError("two operators are of one kind; give ops as a dict from names to specs")
    return specs_by_name
