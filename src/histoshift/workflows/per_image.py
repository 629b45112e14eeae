"""Do one job for each image, keeping results as they come, so that a stopped or enlarged study repeats none."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from histoshift.errors import ImageError
from histoshift.executor import batched, run_jobs
from histoshift.io.cache import Arrays, Cache
from histoshift.io.runs import Run
from histoshift.models.embedding import Hardware
from histoshift.progress import track

Worker = Callable[[list], Iterable[Arrays | ImageError]]
_AT_ONCE = 16


def cached_results(
    run: Run, hardware: Hardware, worker: Callable[[], Worker], jobs: dict[int, tuple[str, Any]]
) -> Iterator[tuple[int, Arrays | ImageError]]:
    """``jobs`` gives each row's cache key and its job. Yield each row with its result, cached ones first."""
    store, missing = Cache() if hardware.cache else Cache(path=run.scratch / "results.sqlite"), []
    for rows in batched(jobs, _AT_ONCE):
        saved = store.get([jobs[row][0] for row in rows])
        yield from ((row, saved[jobs[row][0]]) for row in rows if jobs[row][0] in saved)
        missing += [row for row in rows if jobs[row][0] not in saved]
    results = run_jobs(worker, [jobs[row][1] for row in missing], hardware.cluster)
    with store.gathering() as keep:
        for result, row in zip(track(results, "Images", len(missing)), missing, strict=True):
            if not isinstance(result, ImageError):
                keep(jobs[row][0], result)
            yield row, result
