"""Glomeruli: train on one part of a PAS slide, then test on another part of it and on another site."""

import json
import tempfile
from pathlib import Path

import numpy as np

import histoshift
from benchmarks.common import parser, print_table, timed
from histoshift.device import choose_device
from histoshift.histology.tissue import find_tissue
from histoshift.io.annotations.shapes import Outline
from histoshift.io.annotations.studies import load_annotated
from histoshift.io.images.opening import open_slide
from histoshift.metrics.segmentation import overlap_counts
from histoshift.segmentation.segmenter import Segmenter
from histoshift.segmentation.tiled_inference import Finder


def train(kidney, out, keep):
    outlines = json.loads((kidney / "hubmap-train.geojson").read_text())["features"]
    kept = [
        outlines[i]
        for i in sorted(np.random.default_rng(100).permutation(len(outlines))[: round(keep * len(outlines))])
    ]
    with tempfile.TemporaryDirectory() as name:
        (Path(name) / "kept.geojson").write_text(json.dumps(kept))
        (Path(name) / "study.csv").write_text(f"image,mask\n{kidney / 'hubmap-train.tif'},kept.geojson\n")
        return timed(histoshift.segment_train, Path(name) / "study.csv", out)[0]


def scores(model, images, mpp=None):
    with tempfile.TemporaryDirectory() as out:
        histoshift.segment_run(model, images, out, mpp=mpp)
        result = histoshift.evaluate(out, images)
    values = [result.metrics[name]["value"] or 0.0 for name in ("dice", "precision", "recall", "all_foreground_dice")]
    return [*values, *result.objects.values()]


def grid_shifts(folder, kidney):
    """Dice against the unshifted mask and against the truth. Multiples of 16 px keep the phase of the strides."""
    model = Segmenter.load(folder)
    finder, truth = (
        Finder(model.network(), model.scale, choose_device()),
        load_annotated(kidney / "hubmap-test.tif", kidney / "hubmap-test.geojson", None),
    )
    with open_slide(truth.path) as slide:
        tissue = find_tissue(slide)
        runs = {
            s: [Outline(model.classes[0], one.shape) for one in finder.find(slide, tissue, shift=s)]
            for s in (0, 96, 208, 37, 203)
        }
    for shift, found in runs.items():
        counts = (overlap_counts(found, other, truth.region) for other in (runs[0], truth.objects))
        yield [shift, *(2 * c[0] / (c[1] + c[2]) for c in counts)]


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--model", type=Path, required=True, help="the run folder; it is trained unless it exists")
    arguments.add_argument("--keep", type=float, default=1.0, help="the share of the outlines to train on")
    options = arguments.parse_args()
    kidney, model = (options.data / "kidney").resolve(), options.model
    if not (model / "run.json").exists():
        print(f"Trained in {train(kidney, model, options.keep):.0f} s.")
    tests = [
        ("hubmap-test", kidney / "hubmap-test.tif", None),
        ("aidpath at 0.5", kidney / "aidpath", 0.5),
        ("aidpath, matched size", kidney / "aidpath", 0.25),
    ]
    header = ["test", "Dice", "precision", "recall", "all foreground", "matched", "missed", "false"]
    print_table(header, ([name, *scores(model, images, mpp)] for name, images, mpp in tests), 3)
    print_table(["grid shifted by", "Dice to unshifted", "Dice to truth"], grid_shifts(model, kidney), 4)


if __name__ == "__main__":
    main()
