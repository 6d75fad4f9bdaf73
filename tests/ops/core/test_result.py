"""Serialization of results, and payloads that lack a field."""

from dataclasses import field, make_dataclass
from typing import Annotated, Any, Literal, Optional

import numpy as np
import pytest
from scipy.sparse import csr_array

from shape_engine.errors import EngineError
from shape_engine.ops import Result, per_vertex, result_class, vertex_form
from shape_engine.ops.core.arrays import Array, Sparse
from shape_engine.ops.core.result import Payload

type OptionalArray = Array | None
type Nullable[T] = T | None

EMPTY_PAYLOAD = Payload({}, {})


@result_class
class Example(Result):
    values: Array = per_vertex()
    matrix: Sparse = vertex_form()
    count: int


def make_result_class(annotation, **field_options):
    """Return a user-defined result class with the single field `value`."""
    declaration = ("value", annotation, field(**field_options))
    return make_dataclass("Custom", [declaration], bases=(Result,), frozen=True, eq=False, module=__name__)


def test_unpack_inverts_pack():
    actual = Example.unpack(Example(np.arange(3.0), csr_array(np.eye(3) / 3), 0).pack())
    np.testing.assert_array_equal(actual.values, np.arange(3, dtype=np.float32), strict=True)
    np.testing.assert_array_equal(actual.matrix.toarray(), np.eye(3) / 3, strict=True)
    assert actual.count == 0


@pytest.mark.parametrize("name", ["values", "matrix", "count"])
def test_missing_required_field_is_named(name):
    payload = Example(np.arange(3.0), csr_array(np.eye(3)), 0).pack()
    parts = ({key: value for key, value in part.items() if not key.startswith(name)} for part in payload)
    with pytest.raises(EngineError, match=f"stored Example lacks the required field '{name}'"):
        Example.unpack(Payload(*parts))


@pytest.mark.parametrize(
    "annotation", [np.ndarray, "Array", int | str, list[int | None], Literal["a"]], ids=str
)
def test_annotation_without_none_is_required(annotation):
    with pytest.raises(EngineError, match="required field 'value'"):
        make_result_class(annotation).unpack(EMPTY_PAYLOAD)


@pytest.mark.parametrize("field_options", [{}, {"default": 5}], ids=["no default", "default"])
@pytest.mark.parametrize(
    "annotation",
    [
        int | None,
        Sparse | None,
        Optional[int],  # noqa: UP045
        "Array | None",
        "ImportedOnlyForTypeCheckers | None",
        OptionalArray,
        Nullable[int],
        Annotated[int | None, "metres"],
        Literal["a", None],
        Any,
        object,
    ],
    ids=str,
)
def test_none_survives_a_round_trip(annotation, field_options):
    custom_class = make_result_class(annotation, **field_options)
    assert custom_class(None).pack() == EMPTY_PAYLOAD
    assert custom_class.unpack(EMPTY_PAYLOAD).value is None


@pytest.mark.parametrize(
    ("field_options", "expected"),
    [({"default": None}, None), ({"default": 5}, 5), ({"default_factory": int}, 0)],
)
def test_absent_field_takes_its_default(field_options, expected):
    assert make_result_class(int, **field_options).unpack(EMPTY_PAYLOAD).value == expected
