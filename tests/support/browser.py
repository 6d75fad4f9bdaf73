"""Headless Chromium for local files, controlled through the DevTools protocol over a pipe."""

import base64
import json
import os
import select
import shutil
import subprocess
from contextlib import contextmanager
from itertools import count

import pytest

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
# In CI nothing is skipped, so `launch_browser` fails if Chromium is missing.
needs_chromium = pytest.mark.skipif(
    CHROMIUM is None and not os.environ.get("CI"), reason="chromium is not on PATH"
)

_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --no-proxy-server --remote-debugging-pipe"
)
_TIMEOUT_SECONDS = 180


class Page:
    """A browser tab. `events` collects the protocol's notifications: requests, exceptions and log entries."""

    def __init__(self, process):
        self._process, self._message_ids, self._buffer, self._session = process, count(1), b"", {}
        self.events = []
        target_id = self.send_command("Target.createTarget", url="about:blank")["targetId"]
        self._session = self.send_command("Target.attachToTarget", targetId=target_id, flatten=True)
        for domain in "Page", "Runtime", "Network", "Log":
            self.send_command(f"{domain}.enable")

    def send_command(self, method, **params):
        """Send a DevTools command, wait for its response, and return the result."""
        message_id = next(self._message_ids)
        message = {"id": message_id, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        while (response := self._read_message()).get("id") != message_id:
            pass
        assert "error" not in response, response
        return response["result"]

    def open(self, path, width=1200, height=900):
        """Load the file `path`, and wait until its script sets `data-ready` or throws."""
        viewport = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.send_command("Emulation.setDeviceMetricsOverride", **viewport)
        self.events.clear()
        self.send_command("Page.navigate", url=path.resolve().as_uri())
        while not self.get_events("Page.loadEventFired"):
            self._read_message()
        while not (
            self.evaluate("document.body.dataset.ready") or self.get_events("Runtime.exceptionThrown")
        ):
            self.wait_for_redraw()

    def get_events(self, method):
        """Return the parameters of each `method` event since the last `open`."""
        return [event["params"] for event in self.events if event["method"] == method]

    def evaluate(self, script):
        """Evaluate JavaScript in the page, await it if it is a promise, and return its value."""
        options = {"returnByValue": True, "awaitPromise": True}
        response = self.send_command("Runtime.evaluate", expression=script, **options)
        assert "exceptionDetails" not in response, response
        return response["result"].get("value")

    def wait_for_redraw(self):
        """Wait for longer than the viewer's SUPERSAMPLE_DELAY_MS."""
        self.evaluate("new Promise((resolve) => setTimeout(resolve, 200))")

    def drag(self, selector, dx, dy):
        """Drag the mouse by (dx, dy) pixels from the centre of the first element that matches `selector`."""
        x, y = self.evaluate(
            f"""{{ const element = document.querySelector({json.dumps(selector)});
            element.scrollIntoView({{block: "center"}});
            const box = element.getBoundingClientRect();
            [box.x + box.width / 2, box.y + box.height / 2] }}"""
        )
        for event_type, fraction in ("mousePressed", 0), ("mouseMoved", 1), ("mouseReleased", 1):
            event = {"type": event_type, "x": x + fraction * dx, "y": y + fraction * dy}
            self.send_command("Input.dispatchMouseEvent", button="left", clickCount=1, **event)
        self.wait_for_redraw()

    def click(self, selector):
        """Click the centre of the first element that matches `selector`."""
        self.drag(selector, 0, 0)

    def save_screenshot(self, path):
        """Write a PNG of the whole page to `path`."""
        response = self.send_command("Page.captureScreenshot", captureBeyondViewport=True)
        path.write_bytes(base64.b64decode(response["data"]))

    def _read_message(self):
        while b"\0" not in self._buffer:
            readable, _, _ = select.select([self._process.stdout], [], [], _TIMEOUT_SECONDS)
            assert readable, f"chromium sent no message within {_TIMEOUT_SECONDS} s"
            chunk = self._process.stdout.read(1 << 20)
            assert chunk, "chromium has exited"
            self._buffer += chunk
        payload, _, self._buffer = self._buffer.partition(b"\0")
        message = json.loads(payload)
        if "method" in message:
            self.events.append(message)
        return message


@contextmanager
def launch_browser(profile_directory):
    """Yield a `Page` in a new Chromium process that cannot resolve any host name."""
    if CHROMIUM is None:
        pytest.fail("chromium is not on PATH; it is required when CI is set")
    flags = [*_FLAGS.split(), "--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={profile_directory}"]
    if os.geteuid() == 0:
        flags.append("--no-sandbox")
    # Chromium reads commands from file descriptor 3 and writes responses to 4.
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", CHROMIUM, *flags]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        try:
            yield Page(process)
        finally:
            process.terminate()
