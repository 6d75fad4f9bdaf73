"""Finite elements, graphs and sampling on a surface."""
