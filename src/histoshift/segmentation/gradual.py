"""Gradual adaptation: the loop of rounds within a stage, and the step from one stage to the next (Figure 3)."""

import copy
import json
import logging
import shutil
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors
import safetensors.torch

from histoshift.device import Device
from histoshift.networks.training import Schedule, save_tensors
from histoshift.networks.unet import OriginalUNet, UNet
from histoshift.segmentation import guard
from histoshift.segmentation.adaptation_control import ShapePrior, accepted, patch_cost
from histoshift.segmentation.domain_gap import discriminator_accuracy, target_portions
from histoshift.segmentation.pseudo_labels import Guess, guess
from histoshift.segmentation.scale import Scale
from histoshift.segmentation.self_training import Mixture, Step
from histoshift.segmentation.stage_patches import Sample
from histoshift.segmentation.tiled_inference import Finder
from histoshift.segmentation.training import Recipe, leave_out_unmarked
from histoshift.segmentation.training_patches import Pool, fixed_spots, plain_batch
from histoshift.segmentation.windows import Window

log = logging.getLogger(__name__)

Net = UNet | OriginalUNet


@dataclass(frozen=True)
class Plan:
    """``patches`` of ``side`` pixels are sampled a stage, and ``recipe`` is one round's training.

    ``source_share``, ``gap_weight`` and ``threshold`` are the paper's ``r_S``, ``w_gap`` and ``c_thresh``.
    ``rounds``, if given, replaces gap estimation.
    """

    recipe: Recipe
    discriminator: Schedule
    patches: int
    side: int
    prior: str
    step: str
    guard: bool
    most_rounds: int
    source_share: float = 0.3
    gap_weight: float = 0.6
    threshold: float = 1.0
    rounds: int | None = None
    control: bool = True

    def for_network(self, unpadded: bool) -> Self:
        """The original U-Net takes the paper's 492 pixels, and the other a multiple of 16."""
        side, drawn = (492 if unpadded else -(-own // 16) * 16 for own in (self.side, self.recipe.side))
        return replace(self, side=side, recipe=replace(self.recipe, side=drawn))


DEFAULT = Plan(
    Recipe(Schedule(1, 8, "adamw", 3e-4, weight_decay=0.01), 640, 160),
    Schedule(10, 16, "adam", 5e-4, "cosine"),
    patches=160,
    side=224,
    prior="source",
    step="teacher",
    guard=True,
    most_rounds=4,
)
#: Section 3. It gives no ``r_S``, ``w_gap`` or ``c_thresh``, and does not say how long the discriminator trains.
PAPER = Plan(
    Recipe(Schedule(5, 1, "adam", 1e-5, weight_decay=1e-5), 140, 492, plain_loss=True),
    Schedule(20, 1, "adam", 1e-5, weight_decay=1e-5),
    patches=140,
    side=492,
    prior="circle",
    step="plain",
    guard=False,
    most_rounds=10,
)


@dataclass(frozen=True)
class Judged:
    """A model's masks of a stage's patches, their costs, and which of them adaptation control passed."""

    sample: Sample
    guesses: list[Guess]
    costs: np.ndarray
    passed: np.ndarray

    def pool(self, least_confidence: tuple[float, float]) -> Pool | None:
        rows = np.flatnonzero(self.passed)
        return (
            Pool([self.guesses[i].window(self.sample.pixels[i], least_confidence) for i in rows]) if len(rows) else None
        )


@dataclass(frozen=True)
class Stage:
    """A model adapted to a stage. ``record`` has the gap and the rounds. The source's own stage has no ``judged``."""

    net: Net
    sample: Sample
    judged: Judged | None = None
    record: dict[str, Any] | None = None


@dataclass(frozen=True)
class Adaptation:
    """All that stays the same along a chain. ``original`` is the source model, and ``held_out`` its unseen windows."""

    original: Net
    source: Pool
    held_out: list[Window]
    least_area: float
    plan: Plan
    prior: ShapePrior
    step: Step
    device: Device

    @classmethod
    def start(
        cls,
        net: Net,
        windows: list[Window],
        held_out: list[Window],
        scale: Scale,
        plan: Plan,
        prior: ShapePrior,
        step: Step,
        device: Device,
    ) -> Self:
        """Where the source's outlines are partial, what the source model finds between them is left out."""
        leave_out_unmarked(Finder(net, replace(scale, mpp=None, shrink=1), device), windows + held_out)
        return cls(net, Pool(windows), held_out, scale.least_area, plan, prior, step, device)

    def advance(self, before: Stage, sample: Sample, seed: int, folder: Path) -> Stage:
        """Adapt the model of one stage to the next stage's patches. What is already done in ``folder`` is reused."""
        net, result = copy.deepcopy(before.net), folder / "stage.safetensors"
        try:
            with safetensors.safe_open(result, "pt") as file:
                record = json.loads(file.metadata()["record"])
            net.load_state_dict(safetensors.torch.load_file(result))
        except (FileNotFoundError, safetensors.SafetensorError):
            record = self._rounds(net, before, sample, seed, folder / "rounds")
            save_tensors(result, net.state_dict(), {"record": json.dumps(record)})
            shutil.rmtree(folder / "rounds", ignore_errors=True)
        return Stage(net, sample, self._judge(net, sample, None, seed), record)

    def _rounds(self, net: Net, before: Stage, sample: Sample, seed: int, folder: Path) -> dict[str, Any]:
        plan, accuracy = self.plan, None
        if plan.rounds:
            portions = target_portions(plan.source_share, 0, plan.rounds)
        else:
            accuracy = discriminator_accuracy(
                before.sample, sample, plan.discriminator, self.device, seed, folder / "gap"
            )
            portions = target_portions(plan.source_share, plan.gap_weight * (1 - accuracy), plan.most_rounds)
        previous = (before.judged and before.judged.pool(self.step.least_confidence)) or self.source
        judged = self._judge(net, sample, None, seed)
        kept = [guard.signs(self._source_dice(net), judged.guesses)]
        rounds = []
        for number, portion in enumerate(portions, 1):
            row = {"round": number, "current_share": portion, "accepted": int(judged.passed.sum())}
            current, now, problem = judged.pool(self.step.least_confidence), kept[-1], "no patch was accepted"
            if current:
                shares = plan.source_share, max(0, 1 - plan.source_share - portion), portion
                mixture = Mixture(self.source, list(zip(shares, (self.source, previous, current), strict=True)))
                trial = copy.deepcopy(net)
                self.step(trial, mixture, plan.recipe, self.device, seed + number, folder / str(number))
                after = self._judge(trial, sample, judged.guesses, seed + number)
                now = guard.signs(self._source_dice(trial), after.guesses)
                problem = guard.alarm(now, kept, self._original_dice) if plan.guard else ""
                if not problem:
                    net.load_state_dict(trial.state_dict())
                    judged, kept = after, [*kept, now]
            rounds.append(row | asdict(now) | {"rolled_back": problem})
            outcome = f"not kept, as {problem}" if problem else "kept"
            log.info("Round %d of %d, on %d accepted patches: %s.", number, len(portions), row["accepted"], outcome)
        return {"accuracy": accuracy, "patches": len(sample.pixels), "start": asdict(kept[0]), "rounds": rounds}

    def _judge(self, net: Net, sample: Sample, earlier: list[Guess] | None, seed: int) -> Judged:
        """With no ``earlier`` masks, equation 1 compares with the masks of the mirrored patches."""
        guesses = guess(net, sample.pixels, self.least_area, self.device, self.step.zooms)
        judged = Judged(sample, guesses, np.zeros(len(guesses)), np.ones(len(guesses), bool))
        if not self.plan.control:
            return judged
        earlier = earlier or guess(net, sample.pixels, self.least_area, self.device, self.step.zooms, flipped=True)
        costs = np.array([patch_cost(a.classes, b.classes, self.prior) for a, b in zip(earlier, guesses, strict=True)])
        empty = np.array([not len(one.centres) for one in guesses])
        return replace(
            judged, costs=costs, passed=accepted(costs, empty, self.plan.threshold, np.random.default_rng(seed))
        )

    @cached_property
    def _watched(self) -> dict[str, np.ndarray]:
        windows = self.held_out or self.source.windows
        return plain_batch(windows, fixed_spots(windows, self.plan.patches // 4), self.plan.side, self.original.margin)

    @cached_property
    def _original_dice(self) -> float | None:
        return self._source_dice(self.original)

    def _source_dice(self, net: Net) -> float | None:
        guesses = guess(net, list(self._watched["pixels"]), self.least_area, self.device)
        return guard.source_dice(guesses, self._watched["truth"])
