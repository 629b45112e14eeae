"""Other processors and devices, too little memory, and a plain import."""

import subprocess
import sys

import numpy as np
import pytest
import torch

import histoshift
from histoshift.device import memory_format
from histoshift.networks.pixel_network import PixelNetwork
from tests.helpers import cli, error_of, read_table


def test_the_documented_modules_need_only_a_plain_import_which_loads_no_library():
    program = """
import sys, histoshift
assert not {"numpy", "sklearn", "torch"} & set(sys.modules)
histoshift.errors.HistoshiftError, histoshift.progress.listen, histoshift.methods.RobustUDALSP
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.precision
def test_bfloat16_embeds_on_any_processor(sites, encoder, tmp_path):
    def features(precision):
        result = histoshift.embed(sites / "target", tmp_path / f"{precision}.npz", encoder=encoder, precision=precision)
        return np.load(result.path)["features"]

    exact = features("float32")
    rough = features("bfloat16")
    assert 0 < np.linalg.norm(exact - rough) < 0.05 * np.linalg.norm(exact)


@pytest.mark.precision
def test_bfloat16_trains_and_segments_on_any_processor(study, encoder, tmp_path):
    options = {"mpp": 0.5, "precision": "bfloat16"}
    model = histoshift.segment_train(study, tmp_path / "model", encoder=encoder, epochs=1, patches=8, **options).path
    assert np.isfinite(read_table(model / "history.csv")["loss"].astype(float)).all()
    assert len(histoshift.segment_run(model, study / "0.png", tmp_path / "found", **options).table) == 1


def test_channels_go_last_only_on_a_cpu_or_cuda():
    assert memory_format("mps") == torch.contiguous_format
    network = PixelNetwork(None, [0.5] * 3, [0.2] * 3)
    pixels = torch.zeros((2, 8, 8, 3), dtype=torch.uint8)
    assert network.normalised(pixels).is_contiguous(memory_format=torch.channels_last)
    assert network.to("meta").normalised(pixels.to("meta")).is_contiguous()


def fail_embedding(monkeypatch, error):
    def embed(images):
        raise error

    monkeypatch.setattr("histoshift.io.inputs.read_images", embed)


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("Tried to allocate 2.00 GiB"),
        RuntimeError("CUDA error: out of memory"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        RuntimeError("MPS backend out of memory (MPS allocated: 9.01 GB)"),
    ],
)
def test_a_full_gpu_is_one_line(error, monkeypatch):
    fail_embedding(monkeypatch, error)
    assert "--device cpu" in error_of("embed", "images", "--out", "f.npz")


def test_a_failed_allocation_on_the_cpu_is_one_line(monkeypatch):
    monkeypatch.setattr("histoshift.io.inputs.read_images", lambda images: torch.empty(2**60, dtype=torch.uint8))
    assert "Out of memory" in error_of("embed", "images", "--out", "f.npz")


def test_other_runtime_errors_are_not_blamed_on_memory(monkeypatch):
    fail_embedding(monkeypatch, RuntimeError("shapes differ"))
    with pytest.raises(RuntimeError, match="shapes differ"):
        cli("embed", "images", "--out", "f.npz")
