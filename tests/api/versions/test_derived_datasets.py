"""Tagged partial shapes can still be evaluated after `copy` and `gc`."""

from shape_engine import api
from tests.support.clusters import write_blobs


def test_parts_are_evaluated_after_copy_and_expiry(tmp_path, scheduler):
    store, target = tmp_path / "store", tmp_path / "target"
    options = {"store": store, "scheduler": scheduler}
    api.ingest(write_blobs(tmp_path / "in", 2), "bodies", labels="identity", **options)
    api.derive("cuts", "bodies", "parts", **options)
    api.tag("parts", "v1", store=store)

    def evaluate(location):
        return api.evaluate("hks", "parts@v1", split="all", store=location, device="cpu").summary()

    expected = evaluate(store)
    api.copy("parts@v1", target, store=store)
    api.rm("bodies", "blob1", store=store)
    for location in store, target:
        api.gc(grace=0, expire=0, store=location)
        assert api.verify(store=location).damage == []
        assert evaluate(location) == expected
