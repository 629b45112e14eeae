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
_BATCHES_A_WORKER, _LEAST_AHEAD = 4, 64
# In a worker's process: the latest run's network, which already uses every core, so one task runs at a time.
_built: dict[str, Any] = {}
_turn = threading.Lock()


def run_on_cluster(address: str, make: Callable[[], Any], batches: list[list]) -> Iterator[Any]:
    """Yield each job's result in order. The scheduler runs a dead worker's batches again on another."""
    try:
        import distributed
    except ImportError as error:
        raise ClusterError("--cluster needs dask. Install it by: pip install 'histoshift[cluster]'.") from error
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ClusterError(f"No dask scheduler answers at {address}. Give its address, as tcp://HOST:8786.") from error
    with client:
        token, workers = uuid.uuid4().hex, len(client.nthreads())
        log.info("Sending the work to %d workers at %s. More may join.", workers, address)
        pending: deque = deque()
        try:
            for batch in batches:
                pending.append(client.submit(_work, token, make, batch, pure=False))
                if len(pending) > max(_LEAST_AHEAD, _BATCHES_A_WORKER * workers):
                    yield from pending.popleft().result()
            while pending:
                yield from pending.popleft().result()
        except (distributed.KilledWorker, distributed.CancelledError) as error:
            raise ClusterError(
                f"The cluster at {address} stopped, or its workers keep dying. Give them more memory, and run it again."
            ) from error


def _work(token: str, make: Callable[[], Any], jobs: list) -> list:
    with _turn:
        if token not in _built:
            _built.clear()
            _built[token] = make()
        return list(_built[token](jobs))
