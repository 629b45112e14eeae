"""``demo``: run the main job on a small synthetic pair of sites."""

from pathlib import Path

import numpy as np
import pandas as pd

from histoshift.catalog import DEFAULT_ENCODER
from histoshift.commands.adapt import adapt
from histoshift.commands.evaluate import Evaluation, evaluate
from histoshift.executor import imap
from histoshift.histology.synthetic import SITE_A, SITE_B, Site, draw_field
from histoshift.io.files import StrPath, write_bytes
from histoshift.io.images.photos import encode_image
from histoshift.io.tables.sheets import write_table
from histoshift.progress import track
from histoshift.results.result import Result
from histoshift.runs.folder import new_run

_SOURCE_IMAGES, _TARGET_IMAGES = 80, 100


def demo(
    out: StrPath = "histoshift-demo",
    *,
    encoder: StrPath = DEFAULT_ENCODER,
    seed: int = 0,
    device: str = "auto",
    overwrite: bool = False,
) -> Result:
    """Draw two synthetic sites in ``out/data``, adapt from one to the other in ``out/run``, and score the result."""
    data, folder = Path(out).expanduser() / "data", Path(out).expanduser() / "run"
    # The drawings depend on the seed alone, so they are drawn again freely until a run has used them.
    with new_run(data, "demo", {"seed": seed}, [], overwrite=overwrite or not (folder / "run.json").exists()) as run:
        draw_sites(run.stage, _SOURCE_IMAGES, _TARGET_IMAGES, seed)
    result = adapt(
        data / "source", data / "target", folder, encoder=encoder, seed=seed, device=device, overwrite=overwrite
    )
    scores = evaluate(folder, data / "truth.csv")
    assert isinstance(scores, Evaluation)
    summary = [
        f"Synthetic data: {_SOURCE_IMAGES} labelled drawings, and {scores.n} in another stain and scale.",
        f"Accuracy without adaptation: {scores.unadapted_accuracy:.1%}",
        f"Accuracy with adaptation:    {scores.metrics['accuracy']['value']:.1%}",
        result.summary[-1],
    ]
    return Result(folder, result.table, summary, result.record | {"evaluation": scores.to_dict()})


def draw_sites(folder: Path, source: int, target: int, seed: int, size: int = 224) -> None:
    """Write a labelled folder ``source``, an unlabelled folder ``target``, and the target's ``truth.csv``."""
    rng = np.random.default_rng(seed)
    kinds = ("benign", "malignant")
    truth = [(f"target/synthetic-{i:03}.png", kinds[sick]) for i, sick in enumerate(rng.permutation(target) % 2)]
    jobs = [(f"source/{kinds[i % 2]}/synthetic-{i:03}.png", kinds[i % 2], SITE_A) for i in range(source)]
    jobs += [(name, label, SITE_B) for name, label in truth]

    def draw(job: tuple[tuple[str, str, Site], np.random.Generator]) -> tuple[str, bytes]:
        (name, label, site), own = job
        return name, encode_image(draw_field(site, label == "malignant", own, size))

    for name, content in track(imap(draw, zip(jobs, rng.spawn(len(jobs)), strict=True)), "Drawing", len(jobs)):
        write_bytes(folder / name, content)
    write_table(folder / "truth.csv", pd.DataFrame(truth, columns=["image", "label"]))
