"""Source files on S3."""

import posixpath
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO

from ...errors import ShapeError
from .file_systems import ListedFileSystem
from .files import FILE_CHANGED, SourceFile

SCHEME = "s3://"


@contextmanager
def _open_client(url: str) -> Iterator[Any]:
    """Yield an S3 client, and convert its failures to a ShapeError about `url`."""
    from ...store.backends.s3 import get_s3_client

    client = get_s3_client()
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        yield client
    except (BotoCoreError, ClientError) as error:
        raise ShapeError(f"{url}: {FILE_CHANGED if 'PreconditionFailed' in str(error) else error}") from error


@dataclass(frozen=True)
class S3File(SourceFile):
    """An S3 object. Its display path is its URL, and its version token is its ETag."""

    bucket: str
    key: str

    def _fetch(self, count: int) -> bytes:
        with _open_client(self.display_path) as client:
            byte_range = f"bytes=0-{count - 1}"
            reply = client.get_object(
                Bucket=self.bucket, Key=self.key, IfMatch=self.version_token, Range=byte_range
            )
            return bytes(reply["Body"].read())

    def download(self, target: BinaryIO) -> None:
        """Write the content to the open file `target`."""
        with _open_client(self.display_path) as client:
            client.download_fileobj(self.bucket, self.key, target)


class S3FileSystem(ListedFileSystem):
    """The objects of one bucket, listed on demand. A path is a key, and a directory is a key prefix."""

    def __init__(self, bucket: str) -> None:
        super().__init__()
        self._bucket = bucket
        self._listed: set[str] = set()
        self._walked: set[str] = set()

    def has_object(self, key: str) -> bool:
        """Return whether an object has exactly this key."""
        # Listings are sorted, so the key itself precedes all keys that it is a prefix of.
        first = next(self._list_objects(key, MaxKeys=1, Delimiter="/"), None) if key else None
        if first is None or first[0] != key:
            return False
        self._add_files([first])
        return True

    def list_names(self, directory: str) -> Iterable[str]:
        parts = directory.split("/")
        is_walked = any("/".join(parts[:depth]) in self._walked for depth in range(len(parts) + 1))
        if not is_walked and directory not in self._listed and parts[0] != "..":
            self._listed.add(directory)
            try:
                self._add_files(self._list_objects(posixpath.join(directory, ""), Delimiter="/"))
            except ShapeError as error:
                # The search for label files covers prefixes that the user may not be permitted to list.
                if "AccessDenied" not in str(error):
                    raise
        return super().list_names(directory)

    def walk(self, directory: str) -> Iterator[str]:
        self._add_files(self._list_objects(posixpath.join(directory, "")))
        self._walked.add(directory)
        return super().walk(directory)

    def _list_objects(self, prefix: str, **options: Any) -> Iterator[tuple[str, SourceFile]]:
        root = f"{SCHEME}{self._bucket}/"
        with _open_client(root + prefix) as client:
            paginator = client.get_paginator("list_objects_v2")
            for page in paginator.paginate(Bucket=self._bucket, Prefix=prefix, **options):
                for item in page.get("Contents", ()):
                    if not (key := item["Key"]).endswith("/"):
                        yield key, S3File(root + key, item["Size"], item["ETag"], self._bucket, key)
                if "MaxKeys" in options:
                    return
