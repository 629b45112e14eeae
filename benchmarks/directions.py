"""Make the default encoder's fixed map, and write it into the package. No label is used.

Each sampled field is embedded as it is, and again with a random change of stain, of focus and compression, and of zoom.
The map standardises the features, and damps the directions along which those changes move them most.
Writing other numbers makes another encoder: saved models keep theirs, but files of features no longer match.

The fields are from LC25000 (Borkowski et al. 2019), a Politecnico di Torino course's colon set, EBHI-Seg (Shi et al.
2023), BreaKHis (Spanhol et al. 2016) and BACH (Aresta et al. 2019).
The map holds only means and covariances over all of them.
"""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import safetensors.numpy

from benchmarks.common import parser
from histoshift.features.crops import field_crops, standard_colour, without_glass
from histoshift.features.embedding import Embedder
from histoshift.hardware import Hardware
from histoshift.io.images.photos import read_image
from histoshift.networks.recipe import BLOCKS, MAP_FILE, Recipe
from histoshift.networks.weights import find_encoder

#: A direction in which the changes have a mean square of ``m`` is multiplied by ``1 / sqrt(1 + STRENGTH * m)``.
STRENGTH = 1
DIRECTIONS = 32
SIZE = 224
#: How many fields of each sheet are sampled. A breast photo has six crops.
SHEETS = {"colon/tampa": 150, "colon/torino": 150, "colon/shenyang": 150, "breast/parana": 80, "breast/porto": 80}

# Haematoxylin, eosin and DAB in optical density (Ruifrok and Johnston 2001).
STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]])
STAINS /= np.linalg.norm(STAINS, axis=1, keepdims=True)


def restained(crop, rng):
    """Other amounts and hues of each stain, under another lamp."""
    amounts = np.exp(rng.normal(0, 0.39, 3))
    hues = STAINS + rng.normal(0, 0.091, (3, 3))
    lamp = rng.normal(0, 0.065, 3)

    density = -np.log((crop + 1.0) / 256)
    changed = density @ (np.linalg.inv(STAINS) @ np.diag(amounts) @ hues) + lamp
    return (256 * np.exp(-changed) - 1).clip(0, 255).astype(np.uint8)


def refocused(crop, rng):
    """Blurred or sharpened, and then compressed."""
    blur = rng.uniform(-0.6, 1.5)
    if blur > 0:
        changed = cv2.GaussianBlur(crop, (0, 0), max(blur, 0.4))
    else:
        changed = cv2.addWeighted(crop, 1 - 2 * blur, cv2.GaussianBlur(crop, (0, 0), 1), 2 * blur, 0)

    _, encoded = cv2.imencode(".jpg", changed, [cv2.IMWRITE_JPEG_QUALITY, int(rng.uniform(35, 95))])
    return cv2.imdecode(encoded, cv2.IMREAD_COLOR)


def zoomed(crop, rng):
    side = int(SIZE / rng.uniform(1.2, 1.7))
    start = (SIZE - side) // 2
    middle = crop[start : start + side, start : start + side]
    return cv2.resize(middle, (SIZE, SIZE), interpolation=cv2.INTER_CUBIC)


VIEWS = (lambda crop, rng: crop, restained, refocused, zoomed)


def sheet_fields(data, name):
    sheet = data / f"{name}.csv"
    for image in pd.read_csv(sheet)["image"].sample(SHEETS[name], random_state=0):
        yield read_image(sheet.parent / image)


def embed_views(network, fields):
    """``(fields, views, width)`` outputs. All the crops of a field are changed alike."""
    rows = []
    for number, field in enumerate(fields):
        crops = without_glass(field_crops(field, SIZE, "bicubic"))
        inputs = [
            standard_colour(view(crop, np.random.default_rng([number, index])))
            for index, view in enumerate(VIEWS)
            for crop in crops
        ]
        outputs = np.stack(list(network.map(inputs)))
        rows.append(outputs.reshape(len(VIEWS), len(crops), -1).mean(axis=1))
    return np.stack(rows)


def fit_map(sites, strength=STRENGTH):
    """The arrays of a ``FeatureMap``, from each site's ``embed_views``. Every site counts equally."""
    centre = np.mean([site[:, 0].mean(axis=0) for site in sites], axis=0)
    spread = np.sqrt(np.mean([site[:, 0].var(axis=0) for site in sites], axis=0))

    moves = [((site[:, 1:] - site[:, :1]) / spread).reshape(-1, len(spread)).astype(float) for site in sites]
    squares, directions = np.linalg.eigh(np.mean([move.T @ move / len(move) for move in moves], axis=0))
    return {
        "centre": centre,
        "spread": spread,
        "directions": directions[:, -DIRECTIONS:].T,
        "gains": 1 / np.sqrt(1 + strength * squares[-DIRECTIONS:]),
    }


def main():
    arguments = parser(__doc__)
    arguments.add_argument("passes", type=Path, help="a folder that keeps the network's outputs for the next time")
    options = arguments.parse_args()

    plain = find_encoder("dinov2-small")
    embedder = Embedder(replace(plain, spec=replace(plain.spec, recipe=Recipe(blocks=BLOCKS))), Hardware())
    fields = {Path(name).name: sheet_fields(options.data, name) for name in SHEETS}

    options.passes.mkdir(parents=True, exist_ok=True)
    sites = []
    for name, images in fields.items():
        file = options.passes / f"{name}.npy"
        if not file.exists():
            np.save(file, embed_views(embedder.network, images))
        sites.append(np.load(file))
        print(f"{name}: {len(sites[-1])} fields", flush=True)

    arrays = {name: np.ascontiguousarray(array, np.float32) for name, array in fit_map(sites).items()}
    MAP_FILE.write_bytes(safetensors.numpy.save(arrays))
    print(f"Wrote {MAP_FILE}. Its gains are {arrays['gains'].min():.2f} to {arrays['gains'].max():.2f}.")


if __name__ == "__main__":
    main()
