"""Pairs of shapes with ground-truth vertex maps."""

from dataclasses import replace
from functools import cache

import numpy as np
from scipy.sparse import csr_array

from shape_engine import Shape
from shape_engine.match import Described, SurfaceMap
from shape_engine.ops import CleanedSurface, Operators, Placement
from tests.support.shapes import apply_random_transform, make_blob


def describe_shape(shape, normalization=None, **fields):
    """Return a `Described` with no prediction other than `fields`."""
    operators = Operators(shape, normalization or Placement())
    return Described(operators.cleaned(CleanedSurface()), operators, **fields)


@cache
def make_complete_pair(scale=1.0):
    """Return two blobs of 642 vertices, the second transformed and permuted, and the ground-truth map."""
    target, order = apply_random_transform(make_blob(1), scale=scale)
    return describe_shape(make_blob(0)), describe_shape(target, Placement("none")), np.argsort(order)


@cache
def make_partial_pair():
    """Return slightly over half of a blob, a complete blob, and the ground-truth map."""
    source, target, ground_truth = make_complete_pair()
    shape = make_blob(0)
    face_mask = (shape.vertices[shape.faces, 0] > -0.2).all(axis=1)
    indices, faces = np.unique(shape.faces[face_mask], return_inverse=True)
    normalization = Placement(source.surface.scale, source.surface.unit)
    part = describe_shape(Shape(shape.vertices[indices], faces.reshape(-1, 3)), normalization, partial=True)
    return part, target, ground_truth[indices]


def corrupt_map(targets, target_count, fraction=0.2):
    """Replace a `fraction` of the matches with random ones. All confidences are 1."""
    rng, count = np.random.default_rng(0), len(targets)
    targets = np.where(rng.random(count) < fraction, rng.integers(target_count, size=count), targets)
    return SurfaceMap(targets, np.ones(count, np.float32))


def with_labels(shape, labels, label_count):
    """Return `shape` with one-hot `labels`."""
    count = len(labels)
    one_hot = csr_array((np.ones(count, np.float32), (np.arange(count), labels)), (count, label_count))
    return replace(shape, labels=one_hot)


def compute_mean_error(target, predicted, ground_truth):
    """Return the mean Euclidean error, in characteristic lengths."""
    vertices = target.surface.vertices
    return np.linalg.norm(vertices[predicted] - vertices[ground_truth], axis=1).mean() / target.surface.unit
