"""Deferring SIGTERM and Ctrl-C until the current step has been saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def defer_signals() -> Iterator[set[int]]:
    """Yield the set of signals received. A Ctrl-C is raised again on exit, and a second one at once."""
    received: set[int] = set()
    is_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main_thread else ()
    previous_handlers = {number: signal.getsignal(number) or signal.SIG_DFL for number in numbers}

    def record_signal(number: int, _: object) -> None:
        received.add(number)
        signal.signal(signal.SIGINT, previous_handlers[signal.SIGINT])

    for number, handler in previous_handlers.items():
        if handler is not signal.SIG_IGN:
            signal.signal(number, record_signal)
    try:
        yield received
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
        if signal.SIGINT in received:
            signal.raise_signal(signal.SIGINT)
