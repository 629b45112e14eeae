"""Gradual adaptation: the loop of rounds that leads from one stage to the next (Figure 3)."""

import copy
import json
import logging
import shutil
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import msgspec
import numpy as np
import safetensors
import safetensors.torch

from histoshift.device import Device
from histoshift.networks.training import save_tensors
from histoshift.runs.records import Round, Signs
from histoshift.segmentation import guard
from histoshift.segmentation.adaptation_control import PRIORS, ShapePrior, accepted, patch_cost
from histoshift.segmentation.domain_gap import discriminator_accuracy, target_portions
from histoshift.segmentation.plan import Plan
from histoshift.segmentation.pseudo_labels import Guess, guess
from histoshift.segmentation.segmenter import Network
from histoshift.segmentation.self_training import TRAINERS, Mixture, RoundTrainer
from histoshift.segmentation.stage_patches import Sample
from histoshift.segmentation.tiled_inference import Finder
from histoshift.segmentation.training import leave_out_unmarked
from histoshift.segmentation.training_patches import Pool, fixed_spots, plain_batch
from histoshift.segmentation.training_study import TrainingStudy
from histoshift.segmentation.windows import Window

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Judged:
    """A model's masks of a stage's patches, their costs, and which of them adaptation control passed."""

    sample: Sample
    guesses: list[Guess]
    costs: np.ndarray
    passed: np.ndarray

    def pool(self, least_confidence: tuple[float, float]) -> Pool | None:
        """The patches that passed, if any did, to train on."""
        rows = np.flatnonzero(self.passed)
        windows = [self.guesses[row].window(self.sample.pixels[row], least_confidence) for row in rows]
        return Pool(windows) if windows else None


@dataclass(frozen=True)
class Stage:
    """A stage's network and patches. The source has true outlines, and so no ``judged``."""

    net: Network
    sample: Sample
    judged: Judged | None = None


@dataclass(frozen=True)
class Crossing:
    """The way to a stage: the discriminator's ``accuracy`` if measured, the signs at the ``start``, and the rounds."""

    accuracy: float | None
    start: Signs
    rounds: list[Round]


@dataclass(frozen=True)
class Adaptation:
    """All that stays the same along a chain. ``original`` is the source model, and ``held_out`` its unseen windows."""

    original: Network
    source: Pool
    held_out: list[Window]
    least_area: float
    plan: Plan
    prior: ShapePrior
    trainer: RoundTrainer
    device: Device

    @classmethod
    def start(
        cls,
        net: Network,
        source: TrainingStudy,
        plan: Plan,
        device: Device,
        *,
        prior: ShapePrior | str | None,
        trainer: RoundTrainer | str | None,
    ) -> Self:
        """A ``prior`` or ``trainer`` that is not the caller's own function is the one that the plan names.

        Where the source's outlines are partial, what the source model finds between them is left out.
        """
        if not callable(prior):
            prior = PRIORS[plan.prior]([outline.shape for image in source.annotated for outline in image.objects])
        if not callable(trainer):
            trainer = TRAINERS[plan.step]

        windows, held_out = source.windows(plan.recipe.side, seed=0)
        leave_out_unmarked(Finder(net, source.scale.of_windows(), device), windows + held_out)
        return cls(net, Pool(windows), held_out, source.scale.least_area, plan, prior, trainer, device)

    def advance(self, before: Stage, sample: Sample, seed: int, folder: Path) -> tuple[Network, Judged, Crossing]:
        """Adapt a copy of one stage's network to the next stage's patches. Work that is in ``folder`` is reused."""
        net = copy.deepcopy(before.net)
        saved = folder / "stage.safetensors"
        try:
            with safetensors.safe_open(saved, "pt") as file:
                crossing = msgspec.json.decode(file.metadata()["record"], type=Crossing)
            net.load_state_dict(safetensors.torch.load_file(saved))
        except (FileNotFoundError, safetensors.SafetensorError):
            crossing = self._cross(net, before, sample, seed, folder / "rounds")
            save_tensors(saved, net.state_dict(), {"record": json.dumps(asdict(crossing))})
            shutil.rmtree(folder / "rounds", ignore_errors=True)
        return net, self._judge(net, sample, None, seed), crossing

    def _cross(self, net: Network, before: Stage, sample: Sample, seed: int, folder: Path) -> Crossing:
        """Train ``net`` in place, round by round. Each round trains a copy, which is kept unless the guard objects."""
        accuracy, portions = self._portions(before.sample, sample, seed, folder / "gap")
        previous = (before.judged and before.judged.pool(self.trainer.least_confidence)) or self.source
        judged = self._judge(net, sample, None, seed)
        kept = [self._signs(net, judged)]

        rounds = []
        for number, portion in enumerate(portions, 1):
            passed = int(judged.passed.sum())
            current = judged.pool(self.trainer.least_confidence)
            if current is None:
                signs = kept[-1]
                problem = "no patch was accepted"
            else:
                trial = copy.deepcopy(net)
                mixture = self._mixture(previous, current, portion)
                self.trainer(trial, mixture, self.plan.recipe, self.device, seed + number, folder / str(number))

                after = self._judge(trial, sample, judged.guesses, seed + number)
                signs = self._signs(trial, after)
                problem = guard.alarm(signs, kept, self._original_dice) if self.plan.guard else ""
                if not problem:
                    net.load_state_dict(trial.state_dict())
                    judged = after
                    kept.append(signs)

            rounds.append(
                Round(round=number, current_share=portion, accepted=passed, rolled_back=problem, **asdict(signs))
            )
            outcome = f"not kept, as {problem}" if problem else "kept"
            log.info("Round %d of %d, on %d accepted patches: %s.", number, len(portions), passed, outcome)
        return Crossing(accuracy, kept[0], rounds)

    def _portions(
        self, earlier: Sample, later: Sample, seed: int, checkpoint: Path
    ) -> tuple[float | None, list[float]]:
        """The discriminator's accuracy, unless the rounds are fixed, and the later stage's share of each round."""
        plan = self.plan
        if plan.rounds:
            return None, target_portions(plan.source_share, 0, plan.rounds)
        accuracy = discriminator_accuracy(earlier, later, plan.discriminator, self.device, seed, checkpoint)
        return accuracy, target_portions(plan.source_share, plan.gap_weight * (1 - accuracy), plan.most_rounds)

    def _mixture(self, previous: Pool, current: Pool, portion: float) -> Mixture:
        """The previous stage has whatever share the source and the current stage's ``portion`` leave."""
        rest = max(0, 1 - self.plan.source_share - portion)
        return Mixture(self.source, [(self.plan.source_share, self.source), (rest, previous), (portion, current)])

    def _judge(self, net: Network, sample: Sample, earlier: list[Guess] | None, seed: int) -> Judged:
        """With no ``earlier`` masks, equation 1 compares with the masks of the mirrored patches."""
        guesses = guess(net, sample.pixels, self.least_area, self.device, self.trainer.zooms)
        if not self.plan.control:
            return Judged(sample, guesses, np.zeros(len(guesses)), np.ones(len(guesses), bool))

        earlier = earlier or guess(net, sample.pixels, self.least_area, self.device, self.trainer.zooms, flipped=True)
        pairs = zip(earlier, guesses, strict=True)
        costs = np.array([patch_cost(old.classes, new.classes, self.prior) for old, new in pairs])
        empty = np.array([mask.is_empty for mask in guesses])
        return Judged(sample, guesses, costs, accepted(costs, empty, self.plan.threshold, np.random.default_rng(seed)))

    def _signs(self, net: Network, judged: Judged) -> Signs:
        return guard.signs(self._source_dice(net), judged.guesses)

    @cached_property
    def _watched(self) -> dict[str, np.ndarray]:
        """The source's patches that every round is scored on."""
        windows = self.held_out or self.source.windows
        return plain_batch(windows, fixed_spots(windows, self.plan.patches // 4), self.plan.side, self.original.margin)

    @cached_property
    def _original_dice(self) -> float | None:
        return self._source_dice(self.original)

    def _source_dice(self, net: Network) -> float | None:
        guesses = guess(net, list(self._watched["pixels"]), self.least_area, self.device)
        return guard.source_dice(guesses, self._watched["truth"])
