"""Curvature, gradients, distances, samples and hierarchies."""
