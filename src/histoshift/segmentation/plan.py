"""The settings of gradual adaptation."""

from dataclasses import dataclass, replace
from typing import Any, Self

from histoshift.catalog import is_paper
from histoshift.declaration import plain_settings
from histoshift.errors import SettingError, unknown
from histoshift.networks.training import Schedule
from histoshift.segmentation.adaptation_control import PRIORS
from histoshift.segmentation.self_training import TRAINERS
from histoshift.segmentation.training import Recipe


@dataclass(frozen=True)
class Plan:
    """How a model is carried from one stage to the next. ``run.json`` holds these fields by name.

    Attributes
    ----------
    recipe, discriminator
        The training of one round, and that of the network which measures a gap.
    patches, side : int
        How many patches are sampled from a stage, and their side in pixels.
    prior, step : str
        The names of the shape prior and of the way that a round trains, as ``--prior`` and ``--step`` give them.
    guard, control : bool
        Whether a round that goes wrong is rolled back, and whether masks are screened.
    most_rounds, rounds : int
        The cap on the rounds that a gap calls for, and a fixed number that replaces gap estimation.
    source_share, gap_weight, threshold : float
        The paper's ``r_S``, ``w_gap`` and ``c_thresh``.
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

        def fitting(side: int) -> int:
            return 492 if unpadded else -(-side // 16) * 16

        return replace(self, side=fitting(self.side), recipe=replace(self.recipe, side=fitting(self.recipe.side)))


DEFAULT = Plan(
    Recipe(Schedule(1, 8, "adamw", 3e-4, weight_decay=0.01), patches=640, side=160),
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
    Recipe(Schedule(5, 1, "adam", 1e-5, weight_decay=1e-5), patches=140, side=492, plain_loss=True),
    Schedule(20, 1, "adam", 1e-5, weight_decay=1e-5),
    patches=140,
    side=492,
    prior="circle",
    step="plain",
    guard=False,
    most_rounds=10,
)


def chosen_plan(preset: str | None, **given: Any) -> Plan:
    """A preset's plan, with those of its fields, and the ``epochs`` of a round, that are ``given`` and not ``None``.

    The plan holds only the name of a caller's own ``prior`` or ``step``.
    """
    base = PAPER if is_paper(preset) else DEFAULT
    changes = {name: value for name, value in given.items() if value is not None}
    for kind, name, choices in (("shape prior", changes.get("prior"), PRIORS), ("step", changes.get("step"), TRAINERS)):
        if isinstance(name, str) and name not in choices:
            raise unknown(kind, name, choices)

    changes = plain_settings(changes)
    epochs = changes.pop("epochs", None)
    plan = replace(base, **changes)
    _check(plan)

    # A round draws each of a stage's patches as often as the preset does.
    drawn = base.recipe.patches * plan.patches // base.patches
    return replace(plan, recipe=base.recipe.changed(epochs=epochs, patches=drawn))


def _check(plan: Plan) -> None:
    numbers = plan.source_share, plan.gap_weight, plan.threshold
    all_positive = all(isinstance(number, int | float) and number > 0 for number in numbers)
    if not (all_positive and plan.source_share < 1):
        raise SettingError("Give a --source-share between 0 and 1, and a --gap-weight and a --threshold above 0.")
    if plan.patches < 4 or (plan.rounds is not None and plan.rounds < 1):
        raise SettingError("Give --patches of at least 4, and --rounds of at least 1.")
