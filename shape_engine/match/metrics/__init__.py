"""Geodesic errors, curves and retrieval metrics."""
