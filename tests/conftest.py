import webbrowser

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import histoshift
from histoshift.networks.weights import carried_folder, find_encoder, write_timm_folder
from histoshift.results.demo_sites import draw_sites
from tests.helpers import annotate, discs, field, write_encoder


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HISTOSHIFT_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weights") / "tiny"
    write_encoder(folder)
    return folder


@pytest.fixture
def tiny_defaults(tmp_path, monkeypatch, encoder):
    """An empty working directory, and a tiny network in place of each default one."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HISTOSHIFT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(webbrowser, "open", lambda url: None)
    for name in ("dinov2-small", "resnet18", "resnet50"):
        write_timm_folder(carried_folder() / name, find_encoder(str(encoder)))


@pytest.fixture(scope="session")
def sites(tmp_path_factory):
    """Synthetic ``source``, ``target`` and ``truth.csv``. Tests must not change them."""
    folder = tmp_path_factory.mktemp("sites")
    draw_sites(folder, source=40, target=20, seed=0, size=96)
    return folder


@pytest.fixture(scope="session")
def run(tmp_path_factory, sites, encoder):
    return histoshift.adapt(sites / "source", sites / "target", tmp_path_factory.mktemp("run"), encoder=encoder).path


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    for seed in range(3):
        Image.fromarray(field(discs(seed), seed=seed)).save(folder / f"{seed}.png")
        annotate(folder / f"{seed}.geojson", [("Glomerulus", shape) for shape in discs(seed)])
    return folder


@pytest.fixture(scope="session")
def segmenter(study, encoder, tmp_path_factory):
    return histoshift.segment_train(
        study, tmp_path_factory.mktemp("model"), encoder=encoder, mpp=0.5, epochs=3, patches=200
    ).path


@pytest.fixture(scope="session")
def staged(tmp_path_factory):
    """A synthetic disease that pales the tissue, with one control."""
    folder, rows = tmp_path_factory.mktemp("staged"), []
    kinds = [("day 0", "", 0)] * 3 + [("Day 14", "UUO", 0.3), ("day 3", "uuo", 0.15)] * 2 + [("day 3", "sham", 0)]
    for seed, (stage, disease, pale) in enumerate(kinds):
        pixels = field(discs(seed), seed=seed) * (1 - pale) + 230 * pale
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{seed}.png")
        annotate(folder / f"{seed}.geojson", [("Glomerulus", shape) for shape in discs(seed)])
        rows.append((f"{seed}.png", f"{seed}.geojson", stage, disease, f"mouse {seed}"))
    pd.DataFrame(rows, columns=["image", "mask", "stage", "disease", "case"]).to_csv(folder / "s.csv", index=False)
    return folder / "s.csv"
