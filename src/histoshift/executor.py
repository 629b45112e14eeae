"""Map work over threads or a cluster, in order, with bounded memory."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from typing import TypeVar

from histoshift.cluster import run_on_cluster

_BATCH_BYTES, _BATCH_JOBS = 8 << 20, 64
T = TypeVar("T")
R = TypeVar("R")


def cores() -> int:
    """The number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def imap(function: Callable[[T], R], items: Iterable[T], *, workers: int = 0, ahead: int = 0) -> Iterator[R]:
    """Yield ``function(item)`` for each item in order, computing at most ``ahead`` results in advance.

    Threads suit this work: decoders, OpenCV and torch release the GIL, and nothing has to be forked or pickled.
    """
    workers = workers or min(cores(), 16)
    if isinstance(items, Sized) and len(items) == 1:
        yield from map(function, items)
        return
    pending: deque[Future[R]] = deque()
    pool = ThreadPoolExecutor(workers)
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > (ahead or 2 * workers):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def run_jobs(make: Callable[[], Callable[[list], Iterable[R]]], jobs: list, cluster: str | None) -> Iterator[R]:
    """Yield each job's result in order, from this machine or from the dask scheduler at ``cluster``.

    A job is a tuple that starts with a file's path. ``make()`` builds, once a process, a function from a list of jobs
    to their results. For a cluster, it and the jobs are pickled.
    """
    if jobs:
        yield from run_on_cluster(cluster, make, _by_size(jobs)) if cluster else make()(jobs)


def _by_size(jobs: list) -> list[list]:
    """A slide goes alone, and small files go together."""
    batches: list[list] = []
    load = _BATCH_BYTES
    for job in jobs:
        size = _BATCH_BYTES // _BATCH_JOBS
        with suppress(OSError):
            size = max(size, job[0].stat().st_size)
        if load + size > _BATCH_BYTES:
            batches.append([])
            load = 0
        batches[-1].append(job)
        load += size
    return batches


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Consecutive lists of ``size`` items; the last may be shorter."""
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch
