"""The errors that a store raises."""

from ..errors import EngineError


class StoreError(EngineError):
    """The store cannot be reached, read or written."""


class CorruptionError(StoreError):
    """A file that the store references is missing or fails its checksum."""


class ConflictError(StoreError):
    """An operation conflicts with the existing history. Nothing was changed."""
