from dataclasses import dataclass
from typing import Literal

import numpy as np
import pytest

import shape_engine as se
from shape_engine.errors import ShapeError, UsageError
from shape_engine.ops import (
    Anisotropic,
    CleanedSurface,
    Eigenbasis,
    Field,
    GroundTruth,
    Hks,
    Placement,
    Spec,
    parse_spec,
)
from shape_engine.ops.core.ground_truth import find_corresponding_vertices
from shape_engine.ops.core.normalization import make_placement
from shape_engine.ops.core.spec import resolve_dependencies
from tests.support.shapes import make_tetrahedron


@pytest.mark.parametrize(
    "spec_string",
    ["anisotropic:alpha=10,k=32", " anisotropic : k = 32 , alpha=1e1,", "anisotropic:angles=8.0,k=32"],
)
def test_equivalent_spec_strings_parse_to_one_spec(spec_string):
    assert parse_spec(spec_string) == Anisotropic(alpha=10, k=32) == parse_spec(str(parse_spec(spec_string)))


def test_list_values_continue_after_commas():
    assert parse_spec("anisotropic:alpha=1,25,50,k=8") == Anisotropic(alpha=(1, 25, 50), k=8)


@pytest.mark.parametrize(
    ("spec_string", "message"),
    [
        ("eigenbasys", "Did you mean 'eigenbasis'"),
        ("anisotropic:angle=4", "Did you mean 'angles'"),
        ("eigenbasis:k=0", "k must be at least 1"),
        ("eigenbasis:k=1.5", "k must be an integer"),
        ("eigenbasis:k=nan", "k must be an integer"),
        ("eigenbasis:128", "name=value"),
        ("eigenbasis:k=1,k=2", "twice"),
        ("anisotropic:alpha=", "alpha"),
        ("laplacian:method=cotan", "Did you mean 'cotangent'"),
        ("os.getcwd", "not a subclass"),
        (se.ops.Laplacian, "a spec such as"),
    ],
)
def test_invalid_spec_string_is_rejected(spec_string, message):
    with pytest.raises(UsageError, match=message):
        parse_spec(spec_string)


def test_untrusted_spec_string_imports_nothing():
    with pytest.raises(UsageError, match=r"import this.*`ops`.*`trusted=True`"):
        parse_spec("this.Zen", trusted=False)


def test_dependencies_are_unique_and_in_topological_order():
    kinds = [spec.kind for spec in resolve_dependencies([Hks(), Anisotropic(), Eigenbasis()])]
    assert kinds == ["surface", "laplacian", "eigenbasis", "hks", "curvature", "anisotropic"]


def test_key_depends_on_parameters_inputs_placement_and_version(monkeypatch):
    keys = [
        Eigenbasis().compute_key(["a"], Placement()),
        Eigenbasis().compute_key(["b"], Placement()),
        Eigenbasis(k=5).compute_key(["a"], Placement()),
        CleanedSurface().compute_key(["a"], Placement()),
        CleanedSurface().compute_key(["a"], Placement(2)),
    ]
    assert Eigenbasis().compute_key(["a"], Placement(2)) == keys[0]
    monkeypatch.setattr(Eigenbasis, "version", Eigenbasis.version + 1)
    assert len({*keys, Eigenbasis().compute_key(["a"], Placement())}) == 6


@pytest.mark.parametrize("nan", [np.nan, complex(0, np.nan)])
def test_result_with_nan_is_rejected(nan):
    @dataclass(frozen=True)
    class Broken(Spec):
        def compute(self, surface):
            return Field(np.full(len(surface.vertices), nan))

    with pytest.raises(ShapeError, match="NaN"):
        se.compute(make_tetrahedron(), Broken())


def test_parameter_annotation_may_be_a_type_alias():
    type Axis = Literal["x", "y"]

    @dataclass(frozen=True)
    class Along(Spec):
        axis: Axis = "x"

    assert Along("y").axis == "y"
    with pytest.raises(UsageError, match="axis cannot be 'w'"):
        Along("w")


def test_placement_options():
    assert make_placement() == make_placement("area", "mm") == Placement("area")
    assert make_placement(units="mm") == make_placement("none", "mm") == Placement("mm")
    assert make_placement("2", "mm") == make_placement(np.float32(2), "mm") == Placement(0.002)
    assert type(Placement(max_vertices=1e4).max_vertices) is int


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scale": "size"}, "unknown scale 'size'"),
        ({"scale": "-1"}, "`scale` must be positive and finite, not -1"),
        ({"scale": "nan"}, "`scale` must be positive and finite, not nan"),
        ({"units": "furlongs"}, "unknown units 'furlongs'"),
        ({"scale": "mm"}, "unknown scale 'mm'"),
        ({"max_vertices": 99}, "`max_vertices` must be at least 100, not 99"),
    ],
)
def test_invalid_placement_option_is_rejected(options, message):
    with pytest.raises(UsageError, match=message):
        make_placement(**options)


def test_ground_truth_joins_on_labels_and_prefers_the_first_listed_vertex():
    source = GroundTruth(np.array([4, 4, 5, 6]), np.array([0, 1, 2, 3]))
    target = GroundTruth(np.array([9, 8, 7]), np.array([3, 0, 3]))
    assert [side.tolist() for side in find_corresponding_vertices(source, target)] == [[4, 6], [8, 9]]
