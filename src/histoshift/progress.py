"""Progress of long work, told to whoever listens. Nothing here prints."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")
Callback = Callable[[str, int, int], None]

_listener: ContextVar[Callback | None] = ContextVar("listener", default=None)


@contextmanager
def listen(callback: Callback) -> Iterator[None]:
    """Follow the work inside a ``with`` block.

    Parameters
    ----------
    callback : callable
        Called as ``callback(task, done, total)`` whenever a task starts or advances.

    Examples
    --------
    >>> with listen(print):
    ...     items = list(track("ab", "Reading", 2))
    Reading 0 2
    Reading 1 2
    Reading 2 2
    """
    token = _listener.set(callback)
    try:
        yield
    finally:
        _listener.reset(token)


def has_listener() -> bool:
    return _listener.get() is not None


def track(items: Iterable[T], task: str, total: int) -> Iterator[T]:
    """Yield ``items``, reporting each as done when the next is asked for."""
    callback = _listener.get() or (lambda *progress: None)
    callback(task, 0, total)
    for done, item in enumerate(items, 1):
        yield item
        callback(task, done, total)
