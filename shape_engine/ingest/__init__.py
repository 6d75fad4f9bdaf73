"""Adding shapes and their operators to a dataset: planning, execution on Dask, and committing."""
