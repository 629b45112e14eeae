"""A real scheduler and two worker processes on loopback."""

import os
import socket
from unittest import mock

import numpy as np
import pytest

import histoshift
from histoshift import cluster, executor
from histoshift.progress import listen
from tests.helpers import error_of

distributed = pytest.importorskip("distributed", reason="the extra 'cluster' is not installed")


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": None}
    with (
        mock.patch.dict(os.environ),  # dask sets OMP_NUM_THREADS=1 here, which later tests' processes would inherit.
        distributed.LocalCluster(**options, scheduler_kwargs={"dashboard": False}) as local,
        distributed.Client(local) as client,
    ):
        yield client


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(executor, "_BATCH_JOBS", 2)


def tables(result):
    return {name: digest for name, digest in result.record["outputs"].items() if name != "report.html"}


@pytest.mark.slow
def test_results_equal_the_local_ones(client, run, sites, segmenter, staged, tmp_path):
    commands = {
        "predict": lambda out, **where: histoshift.predict(run, sites / "target", out, cache=False, **where),
        "nuclei": lambda out, **where: histoshift.nuclei(sites / "target", out, cache=False, **where),
        "segment": lambda out, **where: histoshift.segment_run(segmenter, staged, out, mpp=0.5, cache=False, **where),
    }
    for name, command in commands.items():
        with distributed.get_task_stream(client) as tasks:
            spread = command(tmp_path / name, cluster=client.scheduler.address)
        assert len({task["worker"] for task in tasks.data}) == 2
        assert tables(spread) == tables(command(tmp_path / f"local-{name}"))


def test_killing_a_worker_loses_nothing(client, sites, encoder, tmp_path):
    import psutil

    victim, killed = psutil.Process(next(iter(client.run(os.getpid).values()))), []

    def kill(step, done, total):
        if step.startswith("Embedding") and done == 1:
            victim.kill()
            killed.append(victim.pid)

    options = {"encoder": encoder, "cache": False}
    with listen(kill):
        spread = histoshift.embed(sites / "source", tmp_path / "a.npz", cluster=client.scheduler.address, **options)
    local = histoshift.embed(sites / "source", tmp_path / "b.npz", **options)
    assert killed
    np.testing.assert_array_equal(np.load(spread.path)["features"], np.load(local.path)["features"])


def test_no_scheduler_is_one_line(sites, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.5)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        assert "No dask scheduler" in error_of(
            "nuclei", sites / "target", "--out", tmp_path, "--no-cache", "--cluster", address
        )
