"""Strategies and assertions for the tests of the readers."""

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from shape_engine.errors import ShapeError
from shape_engine.io.reading import read_source
from shape_engine.io.sources.discovery import Source
from shape_engine.io.sources.files import InlineFile

deterministic = settings(
    derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
line_ends = st.sampled_from(["\n", "\r\n", "\r", " \n\n"])
CAMERA = np.array([[500.0, 0, 3], [0, 400, 2], [0, 0, 1]])


def read_bytes(extension, data, dependents=None, **options):
    """Read text or bytes as the file shape.EXTENSION."""
    data = data.encode() if isinstance(data, str) else data
    dependent_files = {
        name: InlineFile.from_bytes(name, content) for name, content in (dependents or {}).items()
    }
    return read_source(
        Source("shape", InlineFile.from_bytes(f"shape.{extension}", data), dependent_files), **options
    )


def assert_read_error(extension, data, message, **options):
    with pytest.raises(ShapeError, match=message) as raised:
        read_bytes(extension, data, **options)
    assert str(raised.value).startswith(f"shape.{extension}: ")


@st.composite
def mesh_strategy(draw, max_corners=6):
    """Draw vertices that float32 represents exactly, some unused and one repeated, and a list of polygons."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    count, scale = draw(st.integers(7, 12)), 10.0 ** draw(st.integers(-6, 6))
    vertices = (scale * rng.normal(size=(count, 3))).astype(np.float32).astype(float)
    vertices[-1] = vertices[0]
    sizes = draw(st.lists(st.integers(3, max_corners), max_size=6))
    return vertices, [rng.permutation(count - 1)[:size].tolist() for size in sizes]


def assert_is_mesh(shape, vertices, polygons):
    """Assert equal vertices, and n - 2 triangles per polygon whose boundary edges are the polygon's."""
    np.testing.assert_array_equal(shape.vertices, vertices)
    triangles = shape.faces.tolist()
    for polygon in polygons:
        actual, triangles = triangles[: len(polygon) - 2], triangles[len(polygon) - 2 :]
        edges = {edge for a, b, c in actual for edge in ((a, b), (b, c), (c, a))}
        boundary = {(a, b) for a, b in edges if (b, a) not in edges}
        assert boundary == set(zip(polygon, polygon[1:] + polygon[:1], strict=True))
        assert len(polygon) > 3 or actual == [polygon]
    assert not triangles


def format_values(values):
    return " ".join(map(str, np.asarray(values).tolist()))
