"""Trained runs and their files."""
