"""Per-vertex descriptors."""
