"""Score a trained network on the held-out parts of its study."""

from dataclasses import dataclass

import numpy as np

from histoshift.device import Device
from histoshift.histology.tissue import find_tissue
from histoshift.io.annotations.shapes import Outline
from histoshift.io.images.opening import open_slide
from histoshift.metrics.segmentation import overlap_counts, segmentation_scores
from histoshift.runs.records import Score
from histoshift.segmentation.segmenter import Network
from histoshift.segmentation.tiled_inference import Finder
from histoshift.segmentation.training_study import TrainingStudy


@dataclass(frozen=True)
class Validation:
    """The pooled ``scores``, or ``None`` if nothing was held out, and the objects ``found`` in each held-out part."""

    scores: dict[str, Score] | None
    found: list[list[Outline]]


def validate(net: Network, study: TrainingStudy, device: Device) -> Validation:
    if not study.division.validation:
        return Validation(None, [])

    finder = Finder(net, study.scale, device)
    counts = []
    in_parts = []
    for image, region in study.division.validation:
        with open_slide(image.path, image.mpp) as slide:
            objects = finder.find(slide, find_tissue(slide), image.path.name)
        outlines = [Outline(study.classes[found.code], found.shape) for found in objects]
        counts.append(overlap_counts(outlines, image.objects, region))
        in_parts.append([outline for outline in outlines if outline.shape.intersects(region)])

    return Validation(segmentation_scores(np.array(counts), np.zeros(len(counts), int)), in_parts)
