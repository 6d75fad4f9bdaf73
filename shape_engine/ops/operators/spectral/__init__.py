"""Laplacians and their eigenbases."""
