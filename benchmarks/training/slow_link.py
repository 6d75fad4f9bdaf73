"""A loopback relay that delays every request, as a distant server would."""

import select
import socket
import socketserver
import threading
import time
from contextlib import contextmanager, suppress


@contextmanager
def start_slow_link(port, seconds):
    """Yields a loopback port that leads to `port`, with `seconds` added before each reply."""

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)) as server:
                self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                asked = False
                while True:
                    ready = select.select([self.request, server], [], [])[0][0]
                    if not (data := ready.recv(1 << 20)):
                        return
                    if ready is server and asked:
                        time.sleep(seconds)
                    asked = ready is self.request
                    (server if asked else self.request).sendall(data)

    class Server(socketserver.ThreadingTCPServer):
        daemon_threads = True
        request_queue_size = 128

    with Server(("127.0.0.1", 0), Relay) as relay:
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        try:
            yield relay.server_address[1]
        finally:
            relay.shutdown()
