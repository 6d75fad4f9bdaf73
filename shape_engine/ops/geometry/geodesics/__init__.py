"""Geodesic distances and polar coordinates."""
