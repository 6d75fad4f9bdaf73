"""Shapes, specs, results and the registry of operators."""
