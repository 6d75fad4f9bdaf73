import numpy as np
import pytest

import shape_engine as se
from tests.support.shapes import make_rectangle

ROW_COUNT, COLUMN_COUNT = 5, 7


def make_scan(viewpoint=None):
    """Return a planar scan of area 1 whose vertices are its pixels in row-major order."""
    sheet = make_rectangle(columns=COLUMN_COUNT, rows=ROW_COUNT)
    pixels = np.column_stack(np.divmod(np.arange(ROW_COUNT * COLUMN_COUNT), COLUMN_COUNT))
    return se.Shape(sheet.vertices, sheet.faces, pixels=pixels, viewpoint=viewpoint)


def test_depth_is_the_distance_from_the_viewpoint_minus_its_median():
    scan = make_scan(viewpoint=[0.2, 0.1, 2])
    distances = np.linalg.norm(scan.vertices - scan.viewpoint, axis=1, keepdims=True)
    np.testing.assert_allclose(se.compute(scan, "depth").values, distances - np.median(distances), atol=1e-6)


@pytest.mark.parametrize("size", [1, 3, 5])
def test_pixel_patches_are_the_windows_of_the_zero_padded_image(size):
    image = np.random.default_rng(0).normal(size=(ROW_COUNT, COLUMN_COUNT))
    padded = np.pad(image, size // 2)
    expected = [padded[row : row + size, column : column + size] for row, column in np.ndindex(image.shape)]
    actual = se.compute(make_scan(), f"pixel-patches:size={size}").operator @ image.ravel()
    np.testing.assert_array_equal(actual.reshape(-1, size, size), expected)
