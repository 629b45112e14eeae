"""One method's turn in a comparison: timed, measured, and unable to end the others' turns."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import psutil

from histoshift.classification.method_settings import make_estimator
from histoshift.classification.predictor import classify
from histoshift.classification.site_features import EmbeddedSites, SiteEmbedder
from histoshift.errors import HistoshiftError
from histoshift.features.embedding import Embedder
from histoshift.features.tiles import WHOLE
from histoshift.io.tables.severity import Severity
from histoshift.methods.base import Adapter

log = logging.getLogger(__name__)


class Calls(NamedTuple):
    """One label and one row of probabilities a target image."""

    labels: np.ndarray
    probabilities: np.ndarray


@dataclass
class Trial:
    """``calls`` has one entry a repeat. It is empty if the method failed, and ``message`` then says why."""

    method: str
    stain: str
    params: dict[str, float] = field(default_factory=dict)
    calls: list[Calls] = field(default_factory=list)
    seconds: float = np.nan
    memory_mb: float = np.nan
    message: str = ""


def fit_on_features(
    sites: EmbeddedSites, method: str, stain: str, severity: Severity, params: dict[str, float] | None = None
) -> Trial:
    """After fine-tuning, ``none`` is the network's own head."""

    def once(repeat: int) -> Calls:
        if sites.trained and method == "none":
            classifier: Adapter = sites.trained.head
        else:
            classifier = sites.pair.fit(make_estimator(method, params))
        return Calls(*classify(classifier, sites.pair.target.tiles, severity))

    return _attempt(Trial(method, stain, params or {}), once, 1)


def train_end_to_end(embedder: SiteEmbedder, method: str, repeats: int) -> Trial:
    """Each repeat has its own seed."""

    def once(repeat: int) -> Calls:
        trained = embedder.train_deep(method, repeat)
        target = Embedder(trained.encoder, embedder.hardware).embed(embedder.target, WHOLE)
        return Calls(*classify(trained.head, target.tiles, Severity()))

    return _attempt(Trial(method, embedder.encoding.stain), once, repeats)


def _attempt(trial: Trial, once: Callable[[int], Calls], repeats: int) -> Trial:
    start = time.perf_counter()
    try:
        with _watching_memory() as sizes:
            trial.calls = [once(repeat) for repeat in range(repeats)]
    except Exception as error:
        trial.message = str(error) if isinstance(error, HistoshiftError) else f"{type(error).__name__}: {error}"
        log.warning("%s failed: %s", trial.method, trial.message)
    else:
        trial.seconds = (time.perf_counter() - start) / repeats
        trial.memory_mb = (max(sizes) - sizes[0]) / 1e6
    return trial


@contextmanager
def _watching_memory() -> Iterator[list[int]]:
    """Sample this process's resident size while the block runs."""
    process = psutil.Process()
    stop = threading.Event()
    sizes = [process.memory_info().rss]

    def watch() -> None:
        while not stop.wait(0.02):
            if (size := process.memory_info().rss) > sizes[-1]:
                sizes.append(size)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield sizes
    finally:
        stop.set()
        watcher.join()
