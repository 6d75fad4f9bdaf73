import pytest
from distributed import LocalCluster


@pytest.fixture(scope="module")
def scheduler():
    """The address of an in-process Dask cluster, which avoids starting worker processes for each call."""
    with LocalCluster(
        n_workers=1,
        threads_per_worker=1,
        processes=False,
        protocol="tcp",
        host="127.0.0.1",
        memory_limit=0,
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    ) as cluster:
        yield cluster.scheduler_address
