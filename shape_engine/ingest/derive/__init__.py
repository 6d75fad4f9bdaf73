"""Deriving new shapes, with their ground truth, from stored ones."""
