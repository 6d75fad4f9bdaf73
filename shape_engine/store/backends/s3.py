"""The back end for S3 and compatible object stores."""

import io
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from functools import lru_cache
from itertools import batched, count
from typing import Any

from ...errors import UsageError
from ..errors import CorruptionError, StoreError
from ..layout import make_staging_path, parse_hashed_path
from .base import Backend, Content, FileInfo, Stream
from .disk_cache import DiskCache
from .request_hook import run_request_hook, use_request_hook

try:
    import boto3
    from boto3.s3.transfer import TransferConfig
    from botocore import exceptions
    from botocore.config import Config
except ModuleNotFoundError:
    raise StoreError('s3:// addresses need boto3. In your clone, run: pip install ".[s3]"') from None

# How long to retry a server that has responded before: long enough for a restart.
RETRY_TIMEOUT_SECONDS = 180.0
PART_BYTES = 16 * 2**20
PAGE_SIZE = 1000

_THREAD_COUNT = 16
_PROBE_RACE_COUNT = 16
_PROBE_BARRIER_TIMEOUT_SECONDS = 5
_NOT_FOUND = {"404", "NoSuchKey"}
_TRANSIENT = {"ConditionalRequestConflict", "OperationAborted", "RequestTimeout", "SlowDown", "NoSuchUpload"}
_CONNECTION_ERRORS = (exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError)

# The (endpoint, URL) of each store that has responded to this process.
_reachable_stores: set[tuple[str, str]] = set()
# The endpoints whose If-None-Match this process has found to be atomic.
_verified_endpoints: set[str] = set()


def get_s3_client() -> Any:
    """Return this process's thread-safe client, configured by the standard AWS variables, files and roles."""
    variables = tuple((name, os.environ[name]) for name in os.environ if name.startswith("AWS_"))
    return _create_client(os.getpid(), variables)


@lru_cache(4)
def _create_client(process_id: int, variables: tuple[tuple[str, str], ...]) -> Any:
    """The arguments are only the cache key."""
    config = Config(retries={"mode": "standard"}, max_pool_connections=4 * _THREAD_COUNT, connect_timeout=10)
    client = boto3.session.Session().client("s3", config=config)
    # This event also precedes each of boto3's own retries.
    client.meta.events.register("before-send.s3", run_request_hook)
    return client


class S3(Backend):
    """Stores each file as an S3 object. S3 itself makes every put atomic and durable.

    Args:
        location: `BUCKET` or `BUCKET/PREFIX`.

    Raises:
        UsageError: If `location` names no bucket.
    """

    is_remote = True

    def __init__(self, location: str) -> None:
        self._bucket, *segments = [part for part in location.split("/") if part] or [""]
        if not self._bucket:
            raise UsageError(f"s3://{location} names no bucket; expected s3://bucket/path")
        self._prefix = "".join(f"{segment}/" for segment in segments)
        self.url = f"s3://{self._bucket}/{self._prefix}".removesuffix("/")
        self._cache = DiskCache.from_environment()
        self._connection: tuple[int, Any] = (0, None)

    def __reduce__(self) -> tuple[Any, ...]:
        return S3, (self.url.removeprefix("s3://"),)

    def initialize(self) -> None:
        self._require_conditional_writes()

    def read(self, path: str) -> bytes | None:
        location = {"Bucket": self._bucket, "Key": self._prefix + path}
        return self._retry(lambda: self._client.get_object(**location)["Body"].read(), _NOT_FOUND)

    def fetch[T](self, path: str, decode: Callable[[Stream], T], *, use_cache: bool = True) -> T:
        url = f"{self.url}/{path}"
        if use_cache:
            with suppress(KeyError):
                return self._cache.get(url, decode)
        if (content := self.read(path)) is None:
            raise CorruptionError(f"{path} is missing")
        value = decode(io.BytesIO(content))
        if use_cache:
            self._cache.put(url, content)
        return value

    def stat(self, path: str) -> FileInfo | None:
        if (response := self._call("head_object", _NOT_FOUND, Key=self._prefix + path)) is None:
            return None
        return FileInfo(path, response["ContentLength"], _to_seconds(response["LastModified"]))

    def list_children(self, directory: str) -> list[str]:
        keys = set()
        for page in self._iter_pages(directory, Delimiter="/"):
            keys |= {item["Key"] for item in page.get("Contents", [])}
            keys |= {item["Prefix"] for item in page.get("CommonPrefixes", [])}
        return sorted({key.removeprefix(self._get_prefix(directory)).rstrip("/") for key in keys} - {""})

    def find_first_file(self, directory: str) -> str | None:
        # The first key may be a directory marker, which some tools create.
        info = next(self.walk(directory, MaxKeys=2), None)
        return info and info.path.removeprefix(f"{directory}/")

    def walk(self, directory: str, **options: Any) -> Iterator[FileInfo]:
        for page in self._iter_pages(directory, **options):
            for item in page.get("Contents", []):
                if not item["Key"].endswith("/"):
                    path = item["Key"].removeprefix(self._prefix)
                    yield FileInfo(path, item["Size"], _to_seconds(item["LastModified"]))

    def write(self, files: Mapping[str, Content], *, durable: bool = True) -> None:
        list(self.map(lambda path: self._put(self._prefix + path, b"".join(files[path])), files))

    def create(self, path: str, content: bytes, *, durable: bool = True) -> bool:
        # Workers create only cache index entries, which tolerate a lost race, and need not probe.
        if durable:
            self._require_conditional_writes()
        # If only the response was lost, the retry conflicts with its own first attempt.
        return self._put_if_absent(path, content) or self.read(path) == content

    def delete(self, paths: Iterable[str]) -> None:
        for keys in batched(({"Key": self._prefix + path} for path in paths), 1000):
            response = self._call("delete_objects", Delete={"Objects": list(keys), "Quiet": True})
            for failure in response.get("Errors", []):
                if failure["Code"] not in _NOT_FOUND:
                    raise StoreError(f"cannot delete {failure['Key']} from {self.url}: {failure['Message']}")

    def delete_directory(self, directory: str) -> None:
        self.delete(info.path for info in self.walk(directory))

    def delete_incomplete_writes(self, before: float) -> None:
        super().delete_incomplete_writes(before)
        paginator = self._client.get_paginator("list_multipart_uploads")
        uploads = paginator.paginate(Bucket=self._bucket, Prefix=f"{self._prefix}objects/")
        # A role may have permission to delete but not to list uploads.
        listed = self._retry(lambda: list(filter(None, uploads.search("Uploads[]"))), {"AccessDenied"})
        for upload in listed or []:
            if parse_hashed_path(upload["Key"].removeprefix(self._prefix)) is None:
                continue
            identifiers = {"Key": upload["Key"], "UploadId": upload["UploadId"]}
            response = self._call("list_parts", {"NoSuchUpload", "AccessDenied"}, **identifiers) or {}
            # Some servers omit "Initiated".
            times = [upload.get("Initiated"), *(part["LastModified"] for part in response.get("Parts", []))]
            if any(times) and max(map(_to_seconds, filter(None, times))) <= before:
                self._call("abort_multipart_upload", {"NoSuchUpload"}, **identifiers)

    def is_writable(self) -> bool:
        path = make_staging_path()
        if self._call("put_object", {"AccessDenied"}, Key=self._prefix + path, Body=b"") is None:
            return False
        self.try_delete(path)
        self._require_conditional_writes()
        return True

    def map[T, U](self, function: Callable[[T], U], items: Iterable[T]) -> Iterator[U]:
        pool = ThreadPoolExecutor(_THREAD_COUNT)
        futures: deque[Future[U]] = deque()
        try:
            for item in items:
                futures.append(pool.submit(copy_context().run, function, item))
                if len(futures) > 2 * _THREAD_COUNT:
                    yield futures.popleft().result()
            while futures:
                yield futures.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)

    @property
    def _client(self) -> Any:
        # A forked child must not reuse its parent's connections.
        if self._connection[0] != os.getpid():
            self._connection = os.getpid(), get_s3_client()
        return self._connection[1]

    @property
    def _address(self) -> tuple[str, str]:
        return self._client.meta.endpoint_url, self.url

    def _get_prefix(self, directory: str) -> str:
        return f"{self._prefix}{directory}/" if directory else self._prefix

    def _iter_pages(self, directory: str, **options: Any) -> Iterator[Mapping[str, Any]]:
        options = {"Prefix": self._get_prefix(directory), "MaxKeys": PAGE_SIZE} | options
        while True:
            yield (page := self._call("list_objects_v2", **options))
            if not page.get("IsTruncated"):
                return
            options["ContinuationToken"] = page["NextContinuationToken"]

    def _put(self, key: str, content: bytes) -> None:
        if len(content) <= PART_BYTES:
            self._call("put_object", Key=key, Body=content)
        else:
            config = TransferConfig(multipart_threshold=PART_BYTES, multipart_chunksize=PART_BYTES)
            upload = self._client.upload_fileobj
            self._retry(lambda: upload(io.BytesIO(content), self._bucket, key, Config=config))

    def _put_if_absent(self, path: str, content: bytes) -> bool:
        arguments = {"Key": self._prefix + path, "Body": content, "IfNoneMatch": "*"}
        return self._call("put_object", {"PreconditionFailed", "NotImplemented"}, **arguments) is not None

    def _require_conditional_writes(self) -> None:
        if (endpoint := self._client.meta.endpoint_url) in _verified_endpoints:
            return
        if not self._probe_conditional_writes():
            raise StoreError(
                f"the server of {self.url} has no atomic conditional writes (If-None-Match), so concurrent "
                "writers would lose commits. It can serve reads; to write, upgrade it or use another server"
            )
        _verified_endpoints.add(endpoint)

    def _probe_conditional_writes(self) -> bool:
        """Return whether at most one of two racing puts of a new key succeeds, and a later put fails.

        Some servers test for the key and then write it in two steps, which only a race reveals. Others make
        the loser wait for seconds, so the races are concurrent, each on its own key.
        """
        paths, contents = [make_staging_path() for _ in range(_PROBE_RACE_COUNT)], (b"first", b"second")
        barriers = {path: threading.Barrier(2, timeout=_PROBE_BARRIER_TIMEOUT_SECONDS) for path in paths}

        def put(path: str, content: bytes) -> bool:
            attempts = count()

            def wait_for_rival() -> None:
                if next(attempts) == 0:
                    with suppress(threading.BrokenBarrierError):
                        barriers[path].wait()

            # Preparing a request can take longer than serving it, so both are released only when ready.
            with use_request_hook(wait_for_rival):
                return self._put_if_absent(path, content)

        try:
            with ThreadPoolExecutor(2 * len(paths)) as pool:
                races = [[pool.submit(put, path, content) for content in contents] for path in paths]
            if any(first.result() & second.result() for first, second in races):
                return False
            self._put_if_absent(paths[0], b"late")
            return self.read(paths[0]) in contents
        finally:
            with suppress(StoreError):
                self.delete(paths)

    def _call(self, operation: str, expected_codes: Container[str | None] = (), /, **arguments: Any) -> Any:
        arguments["Bucket"] = self._bucket
        return self._retry(lambda: getattr(self._client, operation)(**arguments), expected_codes)

    def _retry[T](self, send: Callable[[], T], expected_codes: Container[str | None] = ()) -> T | None:
        """Return `send()`, or None if it fails with one of `expected_codes`.

        boto3 retries for only a few seconds, and not at all once a response body has started.
        """
        deadline, delay = time.monotonic() + RETRY_TIMEOUT_SECONDS, 0.1
        while True:
            response = None
            try:
                response = send()
            except (exceptions.ClientError, exceptions.BotoCoreError) as error:
                if _get_error_code(error) not in expected_codes:
                    # If the server has never responded, a wrong address is more likely than an outage.
                    is_outage = _is_transient(error) and self._address in _reachable_stores
                    if not is_outage or time.monotonic() > deadline:
                        raise StoreError(f"cannot use the store {self.url}: {error}") from error
                    time.sleep(delay := min(2 * delay, 5))
                    continue
            _reachable_stores.add(self._address)
            return response


def _get_error_code(error: Any) -> str | None:
    return error.response["Error"].get("Code") if isinstance(error, exceptions.ClientError) else None


def _is_transient(error: Any) -> bool:
    if isinstance(error, exceptions.ClientError):
        status = error.response["ResponseMetadata"]["HTTPStatusCode"]
        return status in (429, 500, 502, 503, 504) or _get_error_code(error) in _TRANSIENT
    return isinstance(error, _CONNECTION_ERRORS)


def _to_seconds(timestamp: Any) -> int:
    # Listings may report fractions of a second, but HeadObject never does.
    return int(timestamp.timestamp())
