import json
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import shapely
import timm
import torch
from typer.testing import CliRunner

from histoshift.cli.main import app
from histoshift.io.annotations.qupath import feature, write_geojson
from histoshift.io.annotations.shapes import Outline, paint

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the real data in ../shared is absent")


def shifted_blobs(seed=0, source=(60, 60), target=(40, 40), width=20, shift=1.0, noise=0.6):
    """Synthetic classes in two sites. The target is moved along, and across, the direction that parts the classes."""
    rng = np.random.default_rng(seed)
    centres = rng.normal(size=(len(source), width)) * 3 / np.sqrt(width) + 1
    offset = shift * (0.5 * (centres[1] - centres[0]) + rng.normal(size=width) * 1.5 / np.sqrt(width))
    ys, yt = (rng.permutation(np.repeat(np.arange(len(source)), counts)) for counts in (source, target))
    Xs = centres[ys] + noise * rng.normal(size=(len(ys), width))
    return Xs, ys, centres[yt] + offset + noise * rng.normal(size=(len(yt), width)), yt


def write_encoder(folder, architecture="resnet10t", size=64, seed=0, **arguments):
    """A small network with seeded random weights, laid out as timm publishes them."""
    torch.manual_seed(seed)
    network = timm.create_model(architecture, **arguments)
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.weight.data.uniform_(0.5, 1.5)
            module.running_mean.normal_(0, 0.1)
            module.running_var.uniform_(0.5, 1.5)
    folder.mkdir(parents=True, exist_ok=True)
    safetensors.torch.save_file(network.state_dict(), folder / "model.safetensors")
    preprocessing = {"input_size": [3, size, size], "mean": [0.7, 0.5, 0.6], "std": [0.2, 0.25, 0.3]}
    plain = {name: value for name, value in arguments.items() if not callable(value)}
    config = {"architecture": architecture, "model_args": plain, "pretrained_cfg": preprocessing}
    (folder / "config.json").write_text(json.dumps(config))
    return network.eval()


def write_npz(path, features, labels=None, encoder="made-up", **columns):
    names = [f"{path.stem}-{i}.png" for i in range(len(features))]
    arrays = {"features": features, "image": names, "encoder": encoder} | columns
    np.savez(path, **arrays, **({} if labels is None else {"label": labels}))
    return path


def read_table(path):
    return pd.read_csv(path, keep_default_na=False, dtype={"image": str, "label": str, "case": str})


def cli(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)


def error_of(*arguments):
    """The one line with which a command fails."""
    result = cli(*arguments)
    assert result.exit_code == 1, result.output
    assert result.stdout == ""
    (line,) = [line for line in result.stderr.splitlines() if line.startswith("Error: ")]
    assert result.stderr.splitlines()[-1] == line
    return line


def field(shapes, size=(320, 256), seed=0):
    """Synthetic pink tissue with dark objects."""
    mask = np.zeros(size[::-1], np.uint8)
    paint(mask, shapes, 1, (0, 0), 1)
    noise = np.random.default_rng(seed).normal(0, 10, (*mask.shape, 1))
    return (np.where(mask[..., None], [90, 40, 130], [215, 160, 200]) + noise).clip(0, 255).astype(np.uint8)


def discs(seed):
    rng = np.random.default_rng(seed)
    return [
        shapely.Point(rng.uniform(-10, 10, 2) + np.array([x, y])).buffer(rng.uniform(14, 20))
        for x in (50, 160, 270)
        for y in (60, 190)
    ]


def annotate(path, outlines):
    write_geojson(path, [feature(Outline(*outline), (0, 0, 0), "annotation", {}) for outline in outlines])


def cells(centres, radius, side=128):
    """Synthetic eosin with round nuclei."""
    noise = cv2.GaussianBlur(np.random.default_rng(radius).normal(0, 30, (side, side, 1)), (0, 0), 1.5)[..., None]
    pixels = np.full((side, side, 3), (225, 160, 200), np.uint8)
    for centre in centres:
        cv2.circle(pixels, tuple(map(int, centre)), radius, (80, 50, 140), -1)
    return (pixels + noise).clip(0, 255).astype(np.uint8)
