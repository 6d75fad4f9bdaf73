"""An in-memory S3 server on loopback, with the faults that a real one cannot be made to have."""

import os
import threading
import time
from datetime import UTC, datetime
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.etree import ElementTree
from xml.sax.saxutils import escape

import pytest


class MockS3Server(ThreadingHTTPServer):
    """Serves one bucket, and checks no signature.

    Attributes:
        files: The content and the modification time of each key.
        sort_key: The order of listings, as a function of the key.
        race_seconds: If positive, the delay between the test of If-None-Match and the write.
        should_throttle: Called with a request's access key ID and body; true answers it with 503 SlowDown.
    """

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files = {}
        self.sort_key = str
        self.race_seconds = 0
        self.should_throttle = lambda access_key, body: False
        self.lock = threading.Lock()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle_request(self):
        body, url = self.rfile.read(int(self.headers.get("Content-Length", 0))), urlsplit(self.path)
        key, query = unquote(url.path).partition("/bucket/")[2], dict(parse_qsl(url.query, True))
        access_key = self.headers["Authorization"].partition("Credential=")[2].partition("/")[0]
        if self.server.should_throttle(access_key, body):
            self.send_error_code(503, "SlowDown")
        elif self.command == "PUT":
            self.put_object(key, body)
        elif "delete" in query:
            for element in ElementTree.fromstring(body).iterfind(".//{*}Key"):
                self.server.files.pop(element.text, None)
            self.send(200, b"<DeleteResult/>")
        elif "uploads" in query:
            self.send(200, b"<ListMultipartUploadsResult/>")
        elif "list-type" in query:
            self.list_objects(query)
        elif file := self.server.files.get(key):
            self.send(200, *file)
        else:
            self.send_error_code(404, "NoSuchKey")

    do_GET = do_HEAD = do_POST = do_PUT = handle_request

    def put_object(self, key, body):
        with self.server.lock:
            is_rejected = "If-None-Match" in self.headers and key in self.server.files
            if not is_rejected and not self.server.race_seconds:
                self.server.files[key] = body, time.time()
        if is_rejected:
            return self.send_error_code(412, "PreconditionFailed")
        if self.server.race_seconds:
            time.sleep(self.server.race_seconds)
            self.server.files[key] = body, time.time()
        return self.send(200, b"")

    def list_objects(self, query):
        prefix, items = query["prefix"], {}
        for key, (content, modified) in self.server.files.copy().items():
            if not key.startswith(prefix):
                continue
            if "delimiter" in query and "/" in key.removeprefix(prefix):
                directory = key[: key.index("/", len(prefix)) + 1]
                items[directory] = f"<CommonPrefixes><Prefix>{escape(directory)}</Prefix></CommonPrefixes>"
            else:
                timestamp = datetime.fromtimestamp(modified, UTC).isoformat()
                fields = f"<Size>{len(content)}</Size><LastModified>{timestamp}</LastModified>"
                items[key] = f"<Contents><Key>{escape(key)}</Key>{fields}</Contents>"
        start = int(query.get("continuation-token", 0))
        stop = start + int(query["max-keys"])
        page = "".join(items[key] for key in sorted(items, key=self.server.sort_key)[start:stop])
        if stop < len(items):
            page += f"<IsTruncated>true</IsTruncated><NextContinuationToken>{stop}</NextContinuationToken>"
        self.send(200, f"<ListBucketResult>{page}</ListBucketResult>".encode())

    def send_error_code(self, status, code):
        self.send(status, f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode())

    def send(self, status, body, modified=None):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Last-Modified", formatdate(modified, usegmt=True))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)


@pytest.fixture
def mock_s3(monkeypatch, tmp_path):
    """A running MockS3Server for s3://bucket, with every AWS variable replaced to point at it."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    # An earlier server may have had the same port.
    monkeypatch.setattr("shape_engine.store.backends.s3._verified_endpoints", set())
    with MockS3Server() as server:
        environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": "mock",
            "AWS_SECRET_ACCESS_KEY": "mock",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "ENGINE_CACHE": str(tmp_path / "cache"),
            "no_proxy": "127.0.0.1",
        }
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
