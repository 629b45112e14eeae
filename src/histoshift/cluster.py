"""Spread jobs over the workers of a dask.distributed scheduler, which must see the same files at the same paths."""

import logging
import threading
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from histoshift.errors import ClusterError

log = logging.getLogger(__name__)

_CONNECT_SECONDS = 10
#: How many batches are sent ahead: this many a worker, and enough for workers that join later.
_BATCHES_A_WORKER = 4
_LEAST_AHEAD = 64

# In a worker's process: the latest run's network, which already uses every core, so one task runs at a time.
_built: dict[str, Any] = {}
_turn = threading.Lock()


def run_on_cluster(address: str, make: Callable[[], Any], batches: list[list]) -> Iterator[Any]:
    """Yield each job's result in order. The scheduler runs a dead worker's batches again on another.

    Parameters
    ----------
    address
        The scheduler's, as ``tcp://HOST:8786``.
    make
        Builds, once in each worker, a function from a list of jobs to their results.
    batches
        Lists of jobs. Each goes to one worker.
    """
    try:
        import distributed
    except ImportError as error:
        raise ClusterError("--cluster needs dask. Install it by: pip install 'histoshift[cluster]'.") from error

    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ClusterError(f"No dask scheduler answers at {address}. Give its address, as tcp://HOST:8786.") from error

    with client:
        workers = len(client.nthreads())
        log.info("Sending the work to %d workers at %s. More may join.", workers, address)
        ahead = max(_LEAST_AHEAD, _BATCHES_A_WORKER * workers)
        try:
            yield from _results(client, make, batches, ahead)
        except (distributed.KilledWorker, distributed.CancelledError) as error:
            raise ClusterError(
                f"The cluster at {address} stopped, or its workers keep dying. Give them more memory, and run it again."
            ) from error


def _results(client: Any, make: Callable[[], Any], batches: list[list], ahead: int) -> Iterator[Any]:
    run_id = uuid.uuid4().hex
    pending: deque = deque()
    for batch in batches:
        pending.append(client.submit(_work, run_id, make, batch, pure=False))
        if len(pending) > ahead:
            yield from pending.popleft().result()
    while pending:
        yield from pending.popleft().result()


def _work(run_id: str, make: Callable[[], Any], jobs: list) -> list:
    """Do one batch in a worker. A run's first batch builds its function, and drops the last run's."""
    with _turn:
        if run_id not in _built:
            _built.clear()
            _built[run_id] = make()
        return list(_built[run_id](jobs))
