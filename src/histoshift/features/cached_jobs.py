"""Do one job for each image, keeping results as they come, so that a stopped or enlarged study repeats none."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from histoshift.errors import ImageError
from histoshift.executor import run_jobs
from histoshift.features.cache import Cache
from histoshift.hardware import Hardware
from histoshift.io.arrays import Arrays
from histoshift.io.contents import replaced_since_hashing
from histoshift.io.image_sets import HashedSet
from histoshift.progress import track
from histoshift.runs.folder import Run

Worker = Callable[[list], Iterable[Arrays | ImageError]]
_AT_ONCE = 16


def cached_results(
    run: Run, images: HashedSet, hardware: Hardware, worker: Callable[[], Worker], jobs: dict[int, tuple[str, Any]]
) -> Iterator[tuple[int, Arrays | ImageError]]:
    """``jobs`` gives the cache key and the job of rows of ``images``. Yield each row with its result.

    ``worker`` makes the function that does a list of jobs. With the cache off, results are kept until the run ends.
    """
    store = Cache() if hardware.cache else Cache(path=run.scratch / "results.sqlite")
    rows = list(jobs)
    keys = [key for key, _ in jobs.values()]
    arguments = [job for _, job in jobs.values()]

    def compute(positions: list[int]) -> Iterator[Arrays | ImageError]:
        results = run_jobs(worker, [arguments[position] for position in positions], hardware.cluster)
        for result, position in zip(track(results, "Images", len(positions)), positions, strict=True):
            yield replaced_since_hashing(images, rows[position]) or result

    for position, result in store.through(keys, compute, _AT_ONCE):
        yield rows[position], result
