"""Map work over threads or a cluster, in order, with bounded memory."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import TypeVar

from histoshift.cluster import run_on_cluster

_MOST_THREADS = 16
#: The most that a cluster's worker is sent at once, unless one file is larger.
_BATCH_BYTES = 8 << 20
_BATCH_JOBS = 64

T = TypeVar("T")
R = TypeVar("R")


def cores() -> int:
    """The number of cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def imap(function: Callable[[T], R], items: Iterable[T], *, workers: int = 0, ahead: int = 0) -> Iterator[R]:
    """Yield ``function(item)`` for each item in order.

    Threads suit this work: decoders, OpenCV and torch release the GIL, and nothing has to be forked or pickled.

    Parameters
    ----------
    workers
        The number of threads. By default it is one a core, up to 16.
    ahead
        The most results to compute in advance. By default it is two a thread.
    """
    if isinstance(items, Sized) and len(items) == 1:
        yield from map(function, items)
        return

    workers = workers or min(cores(), _MOST_THREADS)
    ahead = ahead or 2 * workers
    pending: deque[Future[R]] = deque()
    pool = ThreadPoolExecutor(workers)
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def run_jobs(make: Callable[[], Callable[[list], Iterable[R]]], jobs: list, cluster: str | None) -> Iterator[R]:
    """Yield each job's result in order.

    Parameters
    ----------
    make
        Builds, once a process, a function from a list of jobs to their results.
    jobs
        Tuples that each start with a file's path.
    cluster
        A dask scheduler's address, or ``None`` for this machine. For a cluster, ``make`` and the jobs are pickled.
    """
    if not jobs:
        return
    if cluster:
        yield from run_on_cluster(cluster, make, _batched_by_size(jobs))
    else:
        work = make()
        yield from work(jobs)


def _batched_by_size(jobs: list) -> list[list]:
    """A slide goes alone, and small files go together."""
    batches: list[list] = []
    room = 0
    for job in jobs:
        size = _counted_size(job[0])
        if size > room:
            batches.append([])
            room = _BATCH_BYTES
        batches[-1].append(job)
        room -= size
    return batches


def _counted_size(path: Path) -> int:
    """A file's size, but never less than its share of a batch of ``_BATCH_JOBS``."""
    least = _BATCH_BYTES // _BATCH_JOBS
    try:
        return max(least, path.stat().st_size)
    except OSError:
        return least


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Consecutive lists of ``size`` items; the last may be shorter."""
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch
