"""The cache's size limit, and what it keeps through damage, locks and a full disk."""

import sqlite3
import time
from contextlib import closing

import numpy as np
import pytest

import histoshift
from histoshift.errors import SettingError
from histoshift.features import blob_store as blobs
from histoshift.features.cache import Cache, cache_file

KEYS = [str(number) for number in range(30)]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HISTOSHIFT_CACHE", str(tmp_path))
    return tmp_path


def entries(keys, size=20_000):
    return {key: {"a": np.full(size, int(key), np.uint8)} for key in keys}


def kept(keys=KEYS):
    found = Cache().get(keys)
    assert all((entry["a"] == int(key)).all() for key, entry in found.items())
    return list(found)


@pytest.mark.parametrize("use", [lambda cache: cache.get(["0"]), lambda cache: list(cache.through(["0"], list))])
def test_the_least_recently_used_go_first(use, monkeypatch):
    monkeypatch.setenv("HISTOSHIFT_CACHE_GB", "0.001")
    cache = Cache()
    cache.put(entries("012", 300_000))
    use(cache)
    cache.put(entries("3", 300_000))
    assert kept() == ["0", "2", "3"]
    assert cache_file().stat().st_size <= 1e6


def test_a_lower_limit_gives_the_disk_back(monkeypatch):
    Cache().put(entries(KEYS, 100_000))
    monkeypatch.setenv("HISTOSHIFT_CACHE_GB", "0.001")
    assert kept(["29"]) == ["29"]
    assert 0.8e6 < cache_file().stat().st_size <= 1e6
    assert "1 MB of at most 0.001 GB" in histoshift.doctor().record["cache"]


@pytest.mark.parametrize(("gigabytes", "size"), [("10", 1_001_000_000), ("0.001", 980_000)])
def test_an_entry_that_is_too_large_costs_no_other(gigabytes, size, monkeypatch):
    monkeypatch.setenv("HISTOSHIFT_CACHE_GB", gigabytes)
    Cache().put(entries("0"))
    Cache().put({"1": {"a": np.broadcast_to(np.uint8(1), size)}} | entries("2"))
    assert kept() == ["0", "2"]


@pytest.mark.parametrize("given", ["ten", "-1", "nan", "inf", "1,5"])
def test_a_limit_that_is_no_size_is_refused(given, monkeypatch):
    monkeypatch.setenv("HISTOSHIFT_CACHE_GB", given)
    with pytest.raises(SettingError, match="HISTOSHIFT_CACHE_GB"):
        Cache()


def test_a_damaged_entry_costs_no_other():
    Cache().put(entries(KEYS))
    data = bytearray(cache_file().read_bytes())
    page = data.index(bytes([17]) * 4000) // 4096 * 4096
    data[page : page + 4096] = b"\xff" * 4096
    cache_file().write_bytes(data)
    assert kept() == [key for key in KEYS if key != "17"]


def test_the_cache_works_again_whichever_page_is_damaged():
    Cache().put(entries(KEYS, 1500))
    sound = cache_file().read_bytes()
    for start in range(0, len(sound), 4096):
        cache_file().write_bytes(sound[:start] + b"\xff" * 4096 + sound[start + 4096 :])
        kept()
        Cache().put(entries(KEYS, 1500))
        assert kept() == KEYS


@pytest.mark.parametrize(("lock", "readable"), [("IMMEDIATE", ["0"]), ("EXCLUSIVE", [])])
def test_another_runs_lock_passes(lock, readable, monkeypatch, caplog):
    monkeypatch.setattr(blobs, "_WAIT_SECONDS", 0.01)
    cache = Cache()
    cache.put(entries("0"))
    with closing(sqlite3.connect(cache_file())) as other:
        other.execute(f"BEGIN {lock}")
        cache.put(entries("1"))
        assert list(cache.get(KEYS)) == readable
    cache.put(entries("2"))
    assert kept() == ["0", "2"]
    assert caplog.text.count("locked") == 1


def test_a_full_disk_costs_only_the_new_entry(monkeypatch, caplog):
    def cramped(*arguments, connect=sqlite3.connect, **options):
        database = connect(*arguments, **options)
        database.execute("PRAGMA max_page_count = 40")
        return database

    monkeypatch.setattr(sqlite3, "connect", cramped)
    cache = Cache()
    for key, size in (("0", 1000), ("1", 500_000), ("2", 1000)):
        cache.put(entries(key, size))
    assert kept() == ["0", "2"]
    assert "disk is full" in caplog.text


@pytest.mark.parametrize("use", [Cache, lambda: histoshift.doctor(clear_cache=True)])
def test_the_cache_that_held_pictures_is_deleted(use, folder):
    for name in ("features.sqlite", "features.sqlite-journal", "notes.txt"):
        (folder / name).write_bytes(b"rings")
    use()
    assert [path.name for path in folder.iterdir()] == ["notes.txt"]


@pytest.mark.slow
def test_many_small_entries_stay_fast(monkeypatch):
    monkeypatch.setenv("HISTOSHIFT_CACHE_GB", "0.012")
    keys = [f"{number * 2654435761 % 2**32:x}" for number in range(100_000)]
    entry = {"a": np.zeros(16, np.float32)}

    started = time.process_time()
    assert len(list(Cache().through(keys, lambda rows: [entry] * len(rows)))) == len(keys)
    found = Cache().get(keys)
    assert time.process_time() - started < 30
    assert len(found) > 30_000 and list(found) == keys[-len(found) :]
