"""The PyTorch Geometric `Data` class of `to_pyg`. Importing this module requires the `pyg` extra."""

from typing import Any

import torch
from torch_geometric.data import Data


class ShapeData(Data):  # type: ignore[misc]
    """`Data` whose batching offsets only `face` and the int64 tensors named `*_index`.

    The base class offsets every attribute whose name contains "index" or "batch".
    """

    def __inc__(self, key: str, value: Any, *args: Any, **kwargs: Any) -> Any:
        return super().__inc__(key, value, *args, **kwargs) if _is_offset(key, value) else 0

    def __cat_dim__(self, key: str, value: Any, *args: Any, **kwargs: Any) -> Any:
        is_plain_array = ("index" in key or "batch" in key) and not _is_offset(key, value)
        return 0 if is_plain_array else super().__cat_dim__(key, value, *args, **kwargs)


def _is_offset(key: str, value: Any) -> bool:
    is_int64 = getattr(value, "dtype", None) == torch.int64
    return key in ("face", "batch") or (is_int64 and key.endswith("_index"))
