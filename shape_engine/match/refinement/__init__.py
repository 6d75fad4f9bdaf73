"""Refinements of vertex maps."""
