"""Call a command with progress on stderr, and turn its failures into one line."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn, TimeRemainingColumn

from histoshift.errors import HistoshiftError
from histoshift.progress import listen

_LOG_EVERY_SECONDS = 15
_MEMORY_FULL = "Out of memory. Close other programs, or give fewer images or, in training, a smaller batch."
_GPU_FULL = "The GPU is out of memory. Close other programs on it, train with a smaller batch, or give --device cpu."
# PyTorch reports a lack of memory as a RuntimeError, and mostly only its words tell it from any other.
_MEMORY_WORDS = {
    "DefaultCPUAllocator": _MEMORY_FULL,
    "std::bad_alloc": _MEMORY_FULL,
    "out of memory": _GPU_FULL,
    "_STATUS_ALLOC_FAILED": _GPU_FULL,
    "Invalid buffer size": _GPU_FULL,
}


def call(function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    """Run a command's function, and return its result or exit."""
    try:
        with _showing_progress():
            return function(**arguments)
    except HistoshiftError as error:
        message, code = str(error), 1
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        message, code = f"{place}{error.strerror or error}. Check the path, its permissions and the free space.", 1
    except MemoryError:
        message, code = _MEMORY_FULL, 1
    except RuntimeError as error:
        if (advice := _memory_advice(error)) is None:
            raise
        message, code = advice, 1
    except KeyboardInterrupt:
        message, code = "Stopped. Run the same command again to resume.", 130
    typer.echo("Error: " + " ".join(message.splitlines()), err=True)
    raise typer.Exit(code)


def _memory_advice(error: RuntimeError) -> str | None:
    """What to tell the user if this error is a lack of memory."""
    for words, advice in _MEMORY_WORDS.items():
        if words in str(error):
            return advice
    return _GPU_FULL if type(error).__name__ == "OutOfMemoryError" else None


class _Display(logging.Handler):
    """Bars on a terminal. In a log file, a line now and then."""

    def __init__(self, bars: Progress) -> None:
        super().__init__()
        self.bars = bars
        self.tasks: dict[str, tuple[TaskID, float]] = {}
        self.logged = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        self.bars.console.out(record.getMessage(), highlight=False)

    def advance(self, title: str, done: int, total: int) -> None:
        now = time.monotonic()
        if title not in self.tasks:
            self.tasks[title] = self.bars.add_task(title, total=total), now
        task, started = self.tasks[title]
        self.bars.update(task, completed=done)
        if done >= total:
            self.bars.remove_task(self.tasks.pop(title)[0])
        elif self.bars.disable and done and now - max(self.logged, started) > _LOG_EVERY_SECONDS:
            self.logged = now
            left = (now - started) * (total - done) / done
            self.bars.console.out(f"{title}: {done}/{total}, about {left:.0f} s left", highlight=False)


@contextmanager
def _showing_progress() -> Iterator[None]:
    console = Console(file=sys.stderr)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    bars = Progress(*columns, console=console, transient=True, disable=not console.is_terminal, refresh_per_second=4)
    display = _Display(bars)

    logger = logging.getLogger("histoshift")
    logger.setLevel(logging.INFO)
    logger.addHandler(display)
    try:
        with bars, listen(display.advance):
            yield
    finally:
        logger.removeHandler(display)
