"""Training data from pinned commits: samplers, per-shape streams, and batches from a cache on the device."""
