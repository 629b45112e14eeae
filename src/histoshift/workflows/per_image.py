"""Do one job for each image, keeping results as they come, so that a stopped or enlarged study repeats none."""

from collections.abc import Callable, Iterator
from typing import Any

from histoshift.errors import ImageError
from histoshift.io.cache import Arrays, Cache
from histoshift.io.runs import Run
from histoshift.models.embedding import Hardware
from histoshift.progress import track

Worker = Callable[[Any], Arrays | ImageError]


def cached_results(
    run: Run, hardware: Hardware, worker: Callable[[], Worker], jobs: dict[int, tuple[str, Any]]
) -> Iterator[tuple[int, Arrays | ImageError]]:
    """``jobs`` gives each row's cache key and its job. Yield each row with its result, cached ones first."""
    store, missing = Cache() if hardware.cache else Cache(path=run.scratch / "results.sqlite"), []
    for row, (key, _) in jobs.items():
        if saved := store.get([key]).get(key):
            yield row, saved
        else:
            missing.append(row)
    results = map(worker(), [jobs[row][1] for row in missing])
    for result, row in zip(track(results, "Images", len(missing)), missing, strict=True):
        if not isinstance(result, ImageError):
            store.put({jobs[row][0]: result})
        yield row, result
