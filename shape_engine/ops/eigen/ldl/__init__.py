"""The sparse L D L' factorization."""
