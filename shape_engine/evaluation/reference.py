"""The reference shape, on which a correspondence model's labels are defined (Boscaini 2017, section 8.1)."""

import numpy as np
from scipy.sparse import csr_array

from ..errors import NotFoundError, UsageError
from ..match.prediction import Described
from ..ops.core.label_spaces import count_labels
from ..ops.core.spec import CleanedSurface
from ..store.dataset import Record
from ..store.record_operators import RecordOperators
from .pairs import load_parent
from .true_matches import build_label_index


def has_label_space(record: Record, label_space: str | None) -> bool:
    """Return whether the labels of `record` are in `label_space`; False if that is None."""
    # Labels of both types are vertex indices of the reference shape.
    names = label_space or "", record.entry.space or ""
    expected, actual = (name.replace("txt:", "identity:", 1) for name in names)
    return bool(expected) and expected == actual


def find_reference(record: Record, label_space: str | None) -> Record:
    """Return the reference shape of `record`, from the dataset of its original ancestor if it is derived.

    Raises:
        UsageError: If the labels of `record` or of the reference shape are not in `label_space`.
        NotFoundError: If the reference shape has been removed.
    """
    name, actual, ancestor = str(record.entry.reference), record.entry.space, record
    if not has_label_space(record, label_space):
        raise UsageError(f"the run predicts the labels {label_space}, but {record.name} has {actual}")
    while "parent" in ancestor.entry.origin:
        ancestor = load_parent(ancestor)
    if name not in ancestor.dataset:
        raise NotFoundError(f"the reference shape {name} is no longer in the dataset {ancestor.dataset.name}")
    reference = ancestor.dataset[name]
    if reference.entry.truth and not has_label_space(reference, label_space):
        raise UsageError(
            f"the reference shape {name} has the labels {reference.entry.space}; expected {label_space}"
        )
    return reference


def describe_with_ground_truth(record: Record, label_space: str) -> Described:
    """Return a prediction for `record` whose `labels`, (n, labels in `label_space`), are its ground truth."""
    operators, label_index = RecordOperators(record), build_label_index(record)
    surface = operators.cleaned(CleanedSurface())
    rows = surface.surface_index[label_index.vertices]
    shape = len(surface.vertices), count_labels(label_space)
    labels = csr_array((np.ones(len(rows), np.float32), (rows, label_index.labels)), shape)
    return Described(surface, operators, labels=labels)
