"""Adapt a model along each disease's chain of stages."""

import logging
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from histoshift.errors import counted
from histoshift.io.files import data_hash, file_hash
from histoshift.io.image_sets import HashedSet
from histoshift.runs.records import AdaptedStage
from histoshift.segmentation.chains import Chains
from histoshift.segmentation.corrected import mask_hashes
from histoshift.segmentation.gradual import Adaptation, Judged, Stage
from histoshift.segmentation.segmenter import Segmenter
from histoshift.segmentation.stage_patches import Sample, sample_patches

log = logging.getLogger(__name__)


def adapt_along_chains(
    model: Segmenter,
    chains: Chains[HashedSet],
    source: HashedSet,
    adaptation: Adaptation,
    scratch: Path,
    *,
    mpp: float | None,
    seed: int,
    direct: bool,
) -> Iterator[tuple[AdaptedStage, Judged]]:
    """Train and save each member of ``model`` in turn, and yield its record with its masks of its stage's patches.

    Each starts from the stage before it or, if ``direct``, from the source. Work is kept in ``scratch`` under a hash of
    all that led to it, so an interrupted run resumes.
    """
    plan = adaptation.plan

    def sample(images: HashedSet) -> Sample:
        return sample_patches(images, mpp, model.scale, count=plan.patches, side=plan.side, seed=seed)

    model.save(0, adaptation.original)
    start = Stage(adaptation.original, sample(source))
    content = source.hashes, mask_hashes(source), source.table.to_dict("list")
    start_key = data_hash(asdict(plan), mpp, seed, asdict(adaptation.device), file_hash(model.weights(0)), content)

    stage = start
    key = start_key
    for index, member in enumerate(model.members[1:], 1):
        if direct or member.disease != model.members[index - 1].disease:
            stage = start
            key = start_key

        images = chains.of(index)
        key = data_hash(key, images.hashes, images.column("case").tolist(), images.column("mpp").tolist())
        log.info("Stage %s: %s.", model.name(index), counted(len(images), "image"))
        net, judged, crossing = adaptation.advance(stage, sample(images), seed * 1000, scratch / key[:16])
        model.save(index, net)
        stage = Stage(net, judged.sample, judged)

        record = AdaptedStage(
            name=model.name(index),
            images=len(images),
            disease=member.disease,
            stage=member.stage,
            accuracy=crossing.accuracy,
            patches=len(judged.sample.pixels),
            start=crossing.start,
            rounds=crossing.rounds,
        )
        yield record, judged
