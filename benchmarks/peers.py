"""Each command's job done with other tools, from files to results. These run in the peers' environment."""

import csv
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.common import peak_gigabytes, timed


def rows(sheet):
    with Path(sheet).open() as file:
        return list(csv.DictReader(file))


def features(sheet, weights):
    """A DataLoader loop with autocast on the whole of DINOv2-S."""
    import timm
    import torch

    from benchmarks.embedding import normalise

    def load(own):
        return torch.from_numpy(np.stack([normalise(Image.open(row["image"]).convert("RGB")) for row in own])).permute(
            0, 3, 1, 2
        )

    options = {"pretrained": True, "img_size": 224, "pretrained_cfg_overlay": {"file": weights}}
    model = timm.create_model("vit_small_patch14_dinov2", **options).eval()
    with torch.inference_mode(), torch.autocast("cpu"):
        return torch.cat(
            [model(batch).float() for batch in torch.utils.data.DataLoader(rows(sheet), 32, collate_fn=load)]
        ).numpy()


def adapt(source, target, weights):
    import skada

    X, y = (
        np.vstack([features(sheet, weights) for sheet in (source, target)]),
        [row["label"] == "benign" for row in rows(source)],
    )
    domains = np.where(np.arange(len(X)) < len(y), 1, -1)
    model = skada.CORAL().fit(X, np.r_[y, [-1] * (len(X) - len(y))], sample_domain=domains)
    return model.predict(X[len(y) :], sample_domain=domains[len(y) :])


def normalize(sheet):
    import torch
    import torchstain

    normaliser = torchstain.normalizers.MacenkoNormalizer(backend="torch")
    with tempfile.TemporaryDirectory() as out:
        for index, row in enumerate(rows(sheet)):
            pixels = torch.tensor(np.array(Image.open(row["image"]).convert("RGB"))).permute(2, 0, 1).float()
            Image.fromarray(normaliser.normalize(pixels, stains=False)[0].byte().numpy()).save(
                f"{out}/{index}.png", compress_level=1
            )


def nuclei(sheet):
    from benchmarks.nuclei import with_skimage

    return [json.dumps([rings[0].tolist() for rings in with_skimage(row["image"], 1)]) for row in rows(sheet)]


def segment_run(slide, network, step):
    from benchmarks.slides import monai

    with tempfile.TemporaryDirectory() as out:
        monai(slide, network, float(step), f"{out}/found.json")


JOBS = {
    "embed": features,
    "predict": features,
    "adapt": adapt,
    "normalize": normalize,
    "nuclei": nuclei,
    "segment_run": segment_run,
}

if __name__ == "__main__":
    print("\n" + json.dumps([timed(JOBS[sys.argv[1]], *sys.argv[2:])[0], peak_gigabytes()]))
