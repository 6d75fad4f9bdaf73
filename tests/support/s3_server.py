"""A real S3 server on loopback: SeaweedFS, as a class and as pytest fixtures."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from importlib.util import find_spec
from pathlib import Path

import pytest

WEED = shutil.which("weed") or shutil.which(
    "weed", path=Path(__file__).resolve().parents[2] / ".tools" / "bin"
)
_SERVICES = ("master", "volume", "filer", "s3")


class S3Server:
    """A context manager that runs a server. It keeps its data and its ports across `restart`.

    Args:
        directory: The directory for its data and log.
        host: The address to listen on.

    Attributes:
        endpoint: The URL of the S3 service.
        environment: The variables that give a client the endpoint, the region and keys with full access.
        reader: The same variables for a user who can only read and list.
    """

    def __init__(self, directory, host="127.0.0.1"):
        self.directory = Path(directory)
        self.host = host
        self._process = None
        self._ports = _find_free_ports(host, 2 * len(_SERVICES))
        self.endpoint = f"http://{host}:{self._ports[_SERVICES.index('s3') * 2]}"
        self.environment = self._make_environment("writer")
        self.reader = self._make_environment("reader")

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        """Start the server, and wait until it accepts writes."""
        self.directory.mkdir(parents=True, exist_ok=True)
        identities = [
            _make_identity("writer", self.environment, ["Admin", "Read", "List", "Write"]),
            _make_identity("reader", self.reader, ["Read", "List"]),
        ]
        (self.directory / "s3.json").write_text(json.dumps({"identities": identities}))
        ports = iter(self._ports)
        command = [
            WEED,
            "server",
            f"-dir={self.directory}",
            f"-ip={self.host}",
            f"-ip.bind={self.host}",
            "-master.telemetry=false",
            "-master.peers=none",
            "-master.volumeSizeLimitMB=1024",
            "-volume.max=2000",
            "-s3",
            f"-s3.config={self.directory / 's3.json'}",
            "-s3.port.iceberg=0",
            *(f"-{service}.port{suffix}={next(ports)}" for service in _SERVICES for suffix in ("", ".grpc")),
        ]
        environment = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
        # Allocate one volume at a time; the default is seven.
        environment["WEED_MASTER_VOLUME_GROWTH_COPY_1"] = "1"
        with (self.directory / "log.txt").open("ab") as log:
            self._process = subprocess.Popen(
                command, cwd=self.directory, env=environment, stdout=log, stderr=log
            )
        try:
            self._wait_until_ready()
        except BaseException:
            self.stop()
            raise

    def stop(self):
        """Kill the server with SIGKILL, to simulate a crash."""
        if self._process:
            self._process.kill()
            self._process.wait()
            self._process = None
            for port in self._ports:
                for socket_path in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                    socket_path.unlink(missing_ok=True)

    def restart(self):
        """Kill the server and start it again."""
        self.stop()
        self.start()

    def create_client(self):
        """Return a boto3 client with an explicit endpoint, region and keys, and no retries."""
        import boto3
        from botocore.config import Config

        return boto3.session.Session().client(
            "s3",
            endpoint_url=self.endpoint,
            region_name="us-east-1",
            aws_access_key_id=self.environment["AWS_ACCESS_KEY_ID"],
            aws_secret_access_key=self.environment["AWS_SECRET_ACCESS_KEY"],
            config=Config(retries={"total_max_attempts": 1}, proxies={}),
        )

    def create_bucket_url(self):
        """Create an empty bucket, and return its s3:// URL."""
        name = f"test-{secrets.token_hex(6)}"
        self.create_client().create_bucket(Bucket=name)
        return f"s3://{name}"

    def _make_environment(self, user):
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ENDPOINT_URL_S3": self.endpoint,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": user,
            "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16),
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "ENGINE_CACHE": str(self.directory / "client-cache"),
            "no_proxy": self.host,
        }

    def _configure_shared_volume(self):
        """Otherwise each new bucket would wait about a second for a new volume."""
        rules = json.dumps({"locations": [{"locationPrefix": "/buckets/", "collection": "tests"}]})
        with closing(HTTPConnection(self.host, self._ports[2 * _SERVICES.index("filer")])) as filer:
            filer.request("PUT", "/etc/seaweedfs/filer.conf?collection=tests", rules)
            if (response := filer.getresponse()).status >= 300:
                raise ConnectionError(response.read())

    def _wait_until_ready(self):
        """SeaweedFS 4.18 often rejects writes for its first 15 seconds."""
        from botocore.exceptions import BotoCoreError, ClientError

        client, deadline = self.create_client(), time.monotonic() + 120
        while self._process.poll() is None and time.monotonic() < deadline:
            try:
                if not client.list_buckets().get("Buckets"):
                    self._configure_shared_volume()
                    client.create_bucket(Bucket="ready")
                client.put_object(Bucket="ready", Key="ready", Body=b"ready")
                return
            except (BotoCoreError, ClientError, ConnectionError):
                time.sleep(0.1)
        raise RuntimeError(f"SeaweedFS did not start:\n{(self.directory / 'log.txt').read_text()[-2000:]}")


def _make_identity(name, environment, actions):
    keys = {"accessKey": environment["AWS_ACCESS_KEY_ID"], "secretKey": environment["AWS_SECRET_ACCESS_KEY"]}
    return {"name": name, "credentials": [keys], "actions": actions}


def _find_free_ports(host, count):
    """Ports are below the ephemeral range, so that no outgoing connection takes one during a restart."""
    ports = []
    with ExitStack() as sockets:
        while len(ports) < count:
            port = 10000 + secrets.randbelow(20000)
            try:
                sockets.enter_context(socket.socket()).bind((host, port))
            except OSError:
                continue
            ports.append(port)
    return ports


def require_s3():
    """Skip the test or module if SeaweedFS or boto3 is missing; fail it instead if $CI is set."""
    if WEED is None:
        reason = "SeaweedFS (weed) is neither on PATH nor in .tools/bin"
    elif find_spec("boto3") is None:
        reason = "boto3 is not installed"
    else:
        return
    if "CI" in os.environ:
        pytest.fail(f"{reason}, and S3 tests must run when CI is set", pytrace=False)
    pytest.skip(reason, allow_module_level=True)


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    """A running S3Server on 127.0.0.1."""
    require_s3()
    with S3Server(tmp_path_factory.mktemp("seaweedfs")) as server:
        yield server


@pytest.fixture
def s3_bucket(s3_server, monkeypatch):
    """The URL of an empty bucket, with every AWS variable replaced by those of `s3_server`."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in s3_server.environment.items():
        monkeypatch.setenv(name, value)
    return s3_server.create_bucket_url()
