import pytest
import torch

from shape_engine.ops.core.operator_cache import Operators
from shape_engine.train import Architecture, LandmarkNetwork
from shape_engine.train.data.batch import ShapeBatch
from shape_engine.train.models.cells import count_quadrature_points, select_quadrature_points
from tests.support.shapes import make_blob

CELL_COUNT = 120


@pytest.fixture(scope="module", params=["anisotropic", "anisotropic-int8"])
def arrays(request):
    overrides = {"spectra": f"{request.param}:angles=2,k=9", "cells": f"samples:count={CELL_COUNT}"}
    operators, specs = (
        Operators(make_blob()),
        Architecture("landmarks", ("relief",), operators=overrides).get_specs(),
    )
    inputs = LandmarkNetwork.inputs({role: operators.cleaned(spec) for role, spec in specs.items()})
    return LandmarkNetwork(specs, 32).pack_inputs(inputs)


def select_points(arrays, rows, mask):
    shapes = ShapeBatch.from_arrays([arrays], torch.zeros(1, dtype=torch.int64))
    random_integers = torch.randint(2**31, (1, CELL_COUNT), generator=torch.Generator().manual_seed(0))
    return (tensor[0] for tensor in select_quadrature_points(shapes, rows[None], mask[None], random_integers))


def test_each_cell_is_represented_by_its_own_vertex_and_preferably_by_a_row(arrays):
    rows, mask = torch.tensor([7, 600, 7, 0, 31, 32, 99]), torch.arange(7) < 6
    vertices, slots, kept = select_points(arrays, rows, mask)
    assert arrays["cell"][vertices[:CELL_COUNT]].tolist() == list(range(CELL_COUNT))
    assert torch.equal(kept, mask) and torch.equal(vertices[slots][mask], rows[mask])
    assert set(vertices[arrays["cell"][rows[mask]]].tolist()) <= set(rows[mask].tolist())
    assert len(vertices) == 128


def test_rows_that_crowd_into_few_cells_are_masked_once_there_is_no_room(arrays):
    rows = arrays["cell_vertices"][:30].long()
    vertices, slots, kept = select_points(arrays, rows, torch.ones(30, dtype=torch.bool))
    assert torch.equal(vertices[slots][kept], rows[kept])
    room = count_quadrature_points(CELL_COUNT, 30) - CELL_COUNT
    assert kept.sum() == len(arrays["cell"][rows].unique()) + room < 30


def test_cells_integrate_a_constant_exactly_and_a_smooth_field_nearly(arrays):
    field = torch.column_stack([torch.ones(642), arrays["positions"]])
    vertices, _, _ = select_points(arrays, torch.tensor([7]), torch.tensor([True]))
    actual = arrays["cell_integrals"].T @ field[vertices[:CELL_COUNT]]
    expected = (arrays["vectors"] * arrays["scales"]).flatten(1).T @ (arrays["mass"][:, None] * field)
    torch.testing.assert_close(actual[:, 0], expected[:, 0], atol=1e-5, rtol=0)
    assert (actual - expected)[:, 1:].norm() < 0.05 * expected[:, 1:].norm()
