"""A callback that a back end runs at the last moment before each request, retries included."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_hook: ContextVar[Callable[[], object]] = ContextVar("request_hook")


@contextmanager
def use_request_hook(hook: Callable[[], object]) -> Iterator[None]:
    """Call `hook` before each request of this thread and of its `Backend.map` calls. Raising cancels it.

    On S3 a request is one HTTP attempt. On a disk it is the replacement or the deletion of a path.
    """
    token = _hook.set(hook)
    try:
        yield
    finally:
        _hook.reset(token)


def run_request_hook(**_: object) -> None:
    """Call the current hook, if there is one. The keyword arguments of a botocore event are ignored."""
    if hook := _hook.get(None):
        hook()
