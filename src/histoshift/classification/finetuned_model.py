"""All the training of ``finetune``: the earlier steps, the last one, and any baseline."""

import logging
from dataclasses import dataclass, replace

from histoshift.classification.finetuning import Trained, Trainer
from histoshift.classification.finetuning_inputs import SplitData
from histoshift.classification.predictor import Predictor
from histoshift.classification.stepwise import Prepared, TrainedStep, train_steps
from histoshift.classification.unfamiliar import UnfamiliarCheck
from histoshift.features.embedding import Embedder
from histoshift.features.tiles import WHOLE
from histoshift.io.image_sets import EmbeddedSet
from histoshift.io.tables.severity import Severity

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """What to train.

    Attributes
    ----------
    paper : bool
        Use the UDALSP paper's schedule.
    freeze : bool
        Train only a linear head in the last step.
    baseline : bool
        Also train in one step, for comparison.
    via_epochs : int or None
        The most epochs of each earlier step, if that differs from the last step's.
    """

    paper: bool
    freeze: bool
    baseline: bool
    via_epochs: int | None


@dataclass(frozen=True, kw_only=True)
class Finetuned:
    """The ``last`` step's network, the ``predictor`` made of it, and the ``test`` images in its features."""

    steps: list[TrainedStep]
    last: Trained
    baseline: Trained | None
    predictor: Predictor
    test: EmbeddedSet


def train_model(
    trainer: Trainer, recipe: Recipe, prepared: list[Prepared], data: SplitData, severity: Severity
) -> Finetuned:
    """Train on each ``prepared`` set and then on ``data``."""
    earlier_trainer = replace(trainer, epochs=recipe.via_epochs or trainer.epochs)
    steps = train_steps(prepared, earlier_trainer, paper=recipe.paper)

    last_trainer = replace(trainer, encoder=steps[-1].trained.encoder) if steps else trainer
    last = last_trainer.finetune(data.images, paper=recipe.paper, freeze=recipe.freeze, best=bool(steps))

    baseline = None
    if recipe.baseline:
        log.info("One stage, for comparison.")
        baseline = trainer.finetune(data.images, paper=recipe.paper, freeze=recipe.freeze, best=True)

    embedded = Embedder(last.encoder, trainer.hardware).embed(data.images, WHOLE)
    is_test = embedded.column("split") == "test"
    familiar = embedded.subset(~is_test).tiles
    check = UnfamiliarCheck.fit(familiar, familiar, data.groups[~is_test][familiar.owner])
    predictor = Predictor(
        "finetune", last.head, None, check, severity, familiar.encoder, familiar.identity, last.encoder
    )
    return Finetuned(steps=steps, last=last, baseline=baseline, predictor=predictor, test=embedded.subset(is_test))
