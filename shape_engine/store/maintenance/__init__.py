"""Copying, verifying, restoring and garbage collection."""
