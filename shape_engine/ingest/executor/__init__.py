"""The Dask cluster, and the tasks that run on its workers."""
