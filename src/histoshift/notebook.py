"""What a notebook shows: one progress bar that changes in place, and a summary above the head of a table."""

import html
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from histoshift.progress import has_listener, listen

if TYPE_CHECKING:
    import pandas as pd

_REDRAW_SECONDS = 0.25
_HEAD = 5


@contextmanager
def showing_progress() -> Iterator[None]:
    """Show the progress of the block if it runs in a notebook, and nobody else is listening."""
    if has_listener() or not _in_notebook():
        yield
        return

    bar = _Bar()
    try:
        with listen(bar.advance):
            yield
    finally:
        bar.show("")


def summary_html(lines: Iterable[str], table: "pd.DataFrame | None" = None) -> str:
    """Paragraphs and the head of a table, in which users' text stays text."""
    parts = [
        f"<{tag}>{html.escape(line)}</{tag}>" for line in lines if line for tag in ["pre" if "\n" in line else "p"]
    ]
    if table is not None and len(table):
        parts.append(table.head(_HEAD).to_html(index=False, border=0))
        parts.append(f"<p>The first {min(_HEAD, len(table))} of {len(table):,} rows of <code>.table</code>.</p>")
    page = "\n".join(parts)
    # The classes keep a notebook from reading a file's name as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{page}</div>'.encode("utf-8", "backslashreplace").decode()


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


class _Bar:
    def __init__(self) -> None:
        self._handle: Any = None
        self._drawn = 0.0

    def advance(self, task: str, done: int, total: int) -> None:
        if time.monotonic() - self._drawn > _REDRAW_SECONDS:
            self._drawn = time.monotonic()
            self.show(f'<progress value="{done}" max="{total}"></progress> {html.escape(task)}: {done:,} of {total:,}')

    def show(self, markup: str) -> None:
        from IPython.display import HTML, display

        if self._handle is not None:
            self._handle.update(HTML(markup))
        elif markup:
            self._handle = display(HTML(markup), display_id=True)
