"""Writing objects to a store, from any number of processes concurrently."""

from ..ops.core.result import Payload
from .backends.base import Backend
from .entry import ObjectRef
from .layout import encode_path_segment, get_hashed_path, is_hash
from .leases import claim_hashes
from .objects import compute_object_ref, find_intact_object, get_object_prefix, write_object


class Writer:
    """Writes objects. Each one that it returns is intact, and safe from collection while the lease is held.

    Each object is synced as it is written, unless the lease's holder is on the same local volume and can
    sync them all when it commits. Until then a power failure may corrupt one, so an existing object is
    always verified before it is reused.

    Args:
        backend: The store's back end.
        lease_id: The `Lease.id` of a lease that this process or another holds.
    """

    def __init__(self, backend: Backend, lease_id: str) -> None:
        self._backend = backend
        self._lease_id = encode_path_segment(lease_id, "lease")
        # A lease ID starts with its holder's volume ID.
        self._durable = backend.get_volume_id() != lease_id.partition("-")[0]

    def put(self, payload: Payload) -> ObjectRef:
        """Store `payload`, unless an intact object with the same content exists, and return its reference."""
        ref = compute_object_ref(payload)
        if self._claim_object(ref.hash) is None:
            write_object(self._backend, ref, payload, durable=self._durable)
        return ref

    def lookup_result(self, key: str) -> ObjectRef | None:
        """Return the result published under the operator key `key`, or None if it is absent or corrupt."""
        digest = read_index_entry(self._backend, key)
        return None if digest is None else self._claim_object(digest)

    def publish_result(self, key: str, payload: Payload) -> tuple[ObjectRef, bool]:
        """Store `payload` as the result for the operator key `key`, unless another writer was first.

        Returns:
            The published object, which the caller must use from then on, and whether it equals `payload`.
        """
        ref = self.put(payload)
        path = get_hashed_path("done", key)
        # An index entry is validated on every use, so it need not be durable.
        if not self._backend.create(path, ref.hash.encode(), durable=False):
            if existing := self.lookup_result(key):
                return existing, existing.hash == ref.hash
            self._backend.write({path: [ref.hash.encode()]}, durable=False)
        return ref, True

    def _claim_object(self, digest: str) -> ObjectRef | None:
        claim_hashes(self._backend, self._lease_id, [digest])
        ref = find_intact_object(self._backend, digest)
        if ref and self._durable:
            self._backend.sync([get_object_prefix(digest)])
        return ref


def read_index_entry(backend: Backend, key: str) -> str | None:
    """Return the object hash that the cache index, done/, has for the operator key `key`, or None."""
    digest = (backend.read(get_hashed_path("done", key)) or b"").decode(errors="replace")
    return digest if is_hash(digest) else None
