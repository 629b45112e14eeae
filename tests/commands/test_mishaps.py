"""A kill, Ctrl-C or a full disk at each write of each long command; shared caches; read-only and offline machines."""

import errno
import multiprocessing
import os
import shutil
import socket
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import histoshift
import histoshift.progress
from histoshift.errors import RunError
from histoshift.features.cache import Cache
from histoshift.io.files import file_hash
from histoshift.networks.weights import carried_folder, find_encoder, write_timm_folder
from histoshift.runs.loading import load_record
from tests.helpers import cli, error_of

COMMANDS = [
    "adapt",
    "predict",
    "compare",
    "normalize",
    "nuclei",
    "finetune",
    "segment_train",
    "segment_adapt",
    "segment_run",
]


@pytest.fixture(scope="module")
def commands(sites, encoder, run, study, staged, segmenter):
    pair, small = (sites / "source", sites / "target"), {"mpp": 0.5, "epochs": 1, "patches": 4}
    return {
        "adapt": lambda out: histoshift.adapt(*pair, out, encoder=encoder),
        "predict": lambda out: histoshift.predict(run, pair[1], out),
        "compare": lambda out: histoshift.compare(*pair, out, encoder=encoder, methods="none,robust"),
        "normalize": lambda out: histoshift.normalize(study, out),
        "nuclei": lambda out: histoshift.nuclei(study, out, mpp=0.5, cache=False),
        "finetune": lambda out: histoshift.finetune(pair[0], out, arch=encoder, epochs=2),
        "segment_train": lambda out: histoshift.segment_train(study, out, encoder=encoder, **small),
        "segment_adapt": lambda out: histoshift.segment_adapt(segmenter, staged, out, rounds=1, **small),
        "segment_run": lambda out: histoshift.segment_run(segmenter, study, out, mpp=0.5, cache=False),
    }


@contextmanager
def before_each_write(out, action):
    """Every file reaches its place by one rename. ``action`` is given that rename's number."""
    real, count = os.replace, iter(range(10**6))

    def replace(source, destination):
        if Path(destination).is_relative_to(out):
            action(next(count))
        real(source, destination)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "replace", replace)
        yield


def answer(folder):
    """Every file but those that hold the date or a timing."""
    files = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}
    assert set(files) == {"run.json", *load_record(folder).outputs}
    return {
        name: file_hash(path) for name, path in files.items() if name not in ("run.json", "report.html", "compare.csv")
    }


@pytest.mark.parametrize("name", COMMANDS)
@pytest.mark.slow
def test_any_mishap_leaves_no_result_and_the_same_command_ends_alike(name, commands, tmp_path):
    out, states = tmp_path / "whole", []

    def keep_what_a_kill_would_leave(number):
        states.append(shutil.copytree(out, tmp_path / str(number), copy_function=os.link))

    with before_each_write(out, keep_what_a_kill_would_leave):
        commands[name](out)
    expected, first_commit = answer(out), len(states) - len(load_record(out).outputs) - 2
    for state in states:
        with pytest.raises(RunError, match="did not finish"):
            load_record(state)
    for number in sorted({1, first_commit, len(states) - 2}):
        assert answer(commands[name](states[number]).path) == expected
    for error, number in (
        (KeyboardInterrupt(), 0),
        (OSError(errno.ENOSPC, "No space left"), first_commit // 2),
        (OSError(errno.ENOSPC, "No space left"), 3),
    ):

        def fail(at, error=error, number=number):
            if at == number:
                raise error

        with before_each_write(tmp_path / "failed", fail), pytest.raises(type(error)):
            commands[name](tmp_path / "failed")
        with pytest.raises(RunError):
            load_record(tmp_path / "failed")
    assert answer(commands[name](tmp_path / "failed").path) == expected


def test_a_full_disk_is_one_line_and_keeps_the_earlier_features(sites, encoder, tmp_path):
    arguments = "embed", sites / "target", "--out", tmp_path / "f.npz", "--encoder", encoder, "--overwrite"
    cli(*arguments)
    before = file_hash(tmp_path / "f.npz")

    def full(number):
        raise OSError(errno.ENOSPC, "No space left on device")

    with before_each_write(tmp_path, full):
        assert "free space" in error_of(*arguments)
    assert [file_hash(path) for path in tmp_path.iterdir()] == [before]


def train_until_killed(data, out, encoder):
    with histoshift.progress.listen(lambda step, done, total: time.sleep(600 * ("epoch 2" in step))):
        histoshift.finetune(data, out, arch=encoder, epochs=2)


@pytest.mark.slow
def test_a_process_that_is_really_killed_resumes(commands, sites, encoder, tmp_path):
    child = multiprocessing.get_context("spawn").Process(
        target=train_until_killed, args=(sites / "source", tmp_path / "a", encoder)
    )
    child.start()
    deadline = time.monotonic() + 180
    while child.is_alive() and time.monotonic() < deadline and not list(tmp_path.rglob("*.checkpoint")):
        time.sleep(0.1)
    child.kill()
    child.join()
    assert list(tmp_path.rglob("*.checkpoint"))
    assert answer(commands["finetune"](tmp_path / "a").path) == answer(commands["finetune"](tmp_path / "b").path)


def fill_cache(path, start):
    for number in range(start, start + 40):
        Cache(path=path).put({str(number): {"a": np.full(500, number)}})


@pytest.mark.slow
def test_two_processes_share_a_private_cache_that_heals(tmp_path):
    path = tmp_path / "cache" / "c.sqlite"
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        pool.starmap(fill_cache, [(path, 0), (path, 20)])
    keys = list(map(str, range(60)))
    assert {key: int(entry["a"][0]) for key, entry in Cache(path=path).get(keys).items()} == {k: int(k) for k in keys}
    assert os.name == "nt" or not (path.stat().st_mode | path.parent.stat().st_mode) & 0o077
    for damage in (
        lambda data: data[:9000] + bytes(3000) + data[12000:],
        lambda data: data[:5000],
        lambda data: b"x" * 999,
    ):
        path.write_bytes(damage(path.read_bytes()))
        assert all((entry["a"] == int(key)).all() for key, entry in Cache(path=path).get(keys).items())
        fill_cache(path, 0)
        assert "39" in Cache(path=path).get(keys)


@pytest.mark.slow
def test_inputs_are_never_written_to_and_no_command_needs_a_network_a_fork_or_a_link(
    commands, sites, study, staged, encoder, tmp_path, monkeypatch
):
    def listing():
        return {
            path: path.stat().st_mtime_ns for root in (sites, study, staged.parent) for path in [root, *root.rglob("*")]
        }

    before, used = listing(), []
    for owner, name in ((socket.socket, "connect"), (socket, "getaddrinfo"), (os, "fork"), (os, "symlink")):
        monkeypatch.setattr(owner, name, lambda *arguments, name=name, **options: used.append(name), raising=False)
    monkeypatch.setenv("HISTOSHIFT_CACHE", str(tmp_path / "cache"))
    for name, command in commands.items():
        command(tmp_path / name)
    write_timm_folder(carried_folder() / "dinov2-base", find_encoder(str(encoder)))
    assert histoshift.embed(sites / "target", tmp_path / "f.npz", encoder="dinov2-base").path.exists()
    report = cli("doctor").stdout
    assert "dinov2-base" in report and "OpenSlide 4" in report and "--carry" in report
    assert not used and listing() == before
    assert histoshift.doctor(clear_cache=True).record["cache"].startswith("0 MB") and carried_folder().exists()
