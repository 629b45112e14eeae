"""Two synthetic sites, as files."""

from pathlib import Path

import numpy as np
import pandas as pd

from histoshift.executor import imap
from histoshift.histology.synthetic import SITE_A, SITE_B, Site, draw_field
from histoshift.io.files import write_bytes
from histoshift.io.images.photos import encode_image
from histoshift.io.tables.sheets import write_table
from histoshift.progress import track


def draw_sites(folder: Path, source: int, target: int, seed: int, size: int = 224) -> None:
    """Write a labelled folder ``source``, an unlabelled folder ``target``, and the target's ``truth.csv``."""
    rng = np.random.default_rng(seed)
    kinds = ("benign", "malignant")
    malignant = rng.permutation(target) % 2
    truth = [(f"target/synthetic-{i:03}.png", kinds[sick]) for i, sick in enumerate(malignant)]

    jobs = [(f"source/{kinds[i % 2]}/synthetic-{i:03}.png", kinds[i % 2], SITE_A) for i in range(source)]
    jobs += [(name, label, SITE_B) for name, label in truth]

    def draw(job: tuple[tuple[str, str, Site], np.random.Generator]) -> tuple[str, bytes]:
        (name, label, site), own_rng = job
        return name, encode_image(draw_field(site, label == "malignant", own_rng, size))

    for name, content in track(imap(draw, zip(jobs, rng.spawn(len(jobs)), strict=True)), "Drawing", len(jobs)):
        write_bytes(folder / name, content)
    write_table(folder / "truth.csv", pd.DataFrame(truth, columns=["image", "label"]))
