"""Helpers for tests of derived shapes."""

import numpy as np
import trimesh

from shape_engine.ingest.derive.label_transfer import LabelTransfer, find_nearest_vertices
from shape_engine.ingest.derive.parent import Parent
from shape_engine.ops import CleanedSurface, GroundTruth, Placement


def clean_shape(shape):
    """Return the cleaned surface, with the default normalization."""
    return CleanedSurface().compute(shape, Placement())


def derive_child(derivation, shape, seed=0, index=0):
    """Return `shape` as a `Parent`, and its child with this index."""
    parent = Parent(shape, clean_shape(shape))
    return parent, derivation(parent, np.random.default_rng(seed), index)


def derive_shape(derivation, shape, seed=0, index=0):
    """Return only the child's `Shape`."""
    return derive_child(derivation, shape, seed, index)[1].shape


def transfer_labels(parent, child, ground_truth=None):
    """Return the child's ground truth. By default the labels are the vertex indices of the parent's file."""
    indices = np.arange(len(parent.shape.vertices))
    transfer = LabelTransfer(parent, ground_truth or GroundTruth(indices, indices))
    return transfer.transfer_to(find_nearest_vertices(parent, child))


def interpolate_parent_points(parentage, shape):
    """Return the (n, 3) points on the parent `shape`, by the formula that `Parentage` documents."""
    return np.einsum("ij,ijk->ik", parentage.weights, shape.vertices[parentage.faces])


def to_trimesh(shape):
    """Convert `shape` without merging or reordering its vertices."""
    return trimesh.Trimesh(shape.vertices, shape.faces, process=False)
