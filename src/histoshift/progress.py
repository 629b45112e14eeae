"""Progress of long work, told to whoever listens. Nothing here prints."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")
Callback = Callable[[str, int, int], None]

_listener: ContextVar[Callback] = ContextVar("listener", default=lambda step, done, total: None)


@contextmanager
def listen(callback: Callback) -> Iterator[None]:
    """Call ``callback(step, done, total)`` as work inside the block advances."""
    token = _listener.set(callback)
    try:
        yield
    finally:
        _listener.reset(token)


def track(items: Iterable[T], step: str, total: int) -> Iterator[T]:
    """Yield ``items``, reporting each as done when the next is asked for."""
    callback = _listener.get()
    callback(step, 0, total)
    for done, item in enumerate(items, 1):
        yield item
        callback(step, done, total)
