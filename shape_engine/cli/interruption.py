"""Ctrl-C handling: exit within a timeout, and say how to resume."""

import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import click

INTERRUPTED_EXIT_CODE = 128 + signal.SIGINT
_CLEANUP_TIMEOUT_SECONDS = 3
_RERUN_HINT = "Finished work is kept: run the same command again to continue."
_HINTS = {
    **dict.fromkeys(("ingest", "compute", "derive", "copy", "gc"), _RERUN_HINT),
    "train": "Run the same command with --resume to continue.",
    "demo": "Run the same command again; it reuses the operators that were finished.",
    "export": "Run the same command with --overwrite to start again.",
}


class InterruptHandler:
    """The SIGINT handler of one invocation.

    Attributes:
        command: The name of the running command, which selects the hint.
        received: Whether SIGINT arrived, even if a library then suppressed or replaced the exception.
    """

    def __init__(self) -> None:
        self.command = ""
        self.received = False
        self._hint_lock = threading.Lock()

    def print_hint(self) -> None:
        """Print how to resume. Only the first call prints, whichever thread makes it."""
        if self._hint_lock.acquire(blocking=False):
            hint = _HINTS.get(self.command, "Run the same command to start again.")
            click.echo(f"\nInterrupted. {hint}", err=True)

    @contextmanager
    def install(self) -> Iterator[None]:
        """Handle SIGINT for the rest of this process, unless it is ignored or has a custom handler."""
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            # The wakeup descriptor is a socket, because Windows does not support every kind of file for it.
            receiver, sender = socket.socketpair()
            sender.setblocking(False)
            signal.set_wakeup_fd(sender.detach())
            signal.signal(signal.SIGINT, self._handle_signal)
            threading.Thread(target=self._exit_after_timeout, args=(receiver,), daemon=True).start()
        try:
            yield
        except SystemExit as error:
            if error.code != INTERRUPTED_EXIT_CODE or sys.platform == "win32":
                raise
            # On POSIX, Python then exits by SIGINT itself, which also stops a shell loop around the command.
            sys.excepthook = lambda *_: None
            raise KeyboardInterrupt from None

    def _handle_signal(self, *_: object) -> None:
        self.received = True
        raise KeyboardInterrupt

    def _exit_after_timeout(self, receiver: socket.socket) -> None:
        """Force an exit, since native code delays Python's handlers. Stores and runs are crash-safe."""
        while signal.SIGINT not in receiver.recv(64):
            pass
        time.sleep(_CLEANUP_TIMEOUT_SECONDS)
        try:
            # Show the cursor, which a progress bar hides.
            click.echo("\x1b[?25h", err=True, nl=False)
            self.print_hint()
        finally:
            os._exit(INTERRUPTED_EXIT_CODE)
