"""What ``run.json`` holds, for each kind of run.

These classes are the stored schema: a field's name is its key. To rename or remove one takes a new format, and a
migration from the last. A command builds its record once, and ``runs.loading`` reads it back.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

FORMAT = 2

#: A ``value`` with the ``low`` and ``high`` of its 95% interval, each ``None`` where it is undefined.
Score = dict[str, float | None]


@dataclass(frozen=True, kw_only=True)
class Input:
    """One input: where it was, how many of its images were used, and a hash of them all. An export keeps the count."""

    path: str = ""
    root: str = ""
    images: int
    skipped: int = 0
    sha256: str = ""


@dataclass(frozen=True, kw_only=True)
class EncoderFacts:
    """An encoder's name for people, the hash of its weights and preprocessing, and its licence."""

    name: str
    identity: str = ""
    licence: str


@dataclass(frozen=True)
class Verdict:
    """How far a run's calls can be trusted. The ``reasons`` are plain sentences that name no file, case or site."""

    level: Literal["audited", "unchecked", "needs-labels", "do-not-use"]
    reasons: list[str]


@dataclass(frozen=True, kw_only=True)
class Record:
    """What every run says. The run folder fills in the fields from ``tool`` to ``outputs``.

    Attributes
    ----------
    settings : dict
        The command's arguments.
    outputs : dict
        The SHA-256 of each file that the run wrote, by its path within the folder.
    inputs : dict
        Each input by its role, such as ``source`` or ``target``.
    renames : dict
        What ``--classes`` renamed, from folded old names to new ones.
    learnt_from : list of str
        Short hashes of the images whose labels the model was fitted on.
    seen : str or None
        A sentence for every score to repeat, if the model had already met some of the run's images.
    verdict : Verdict or None
        Runs that make no calls, and runs of format 1, have none.
    """

    tool: str = "histoshift"
    format: int = FORMAT
    command: str = ""
    complete: bool = False
    started: str = ""
    settings: dict[str, Any] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    outputs: dict[str, str] = field(default_factory=dict)

    inputs: dict[str, Input] = field(default_factory=dict)
    classes: list[str] = field(default_factory=list)
    renames: dict[str, str] = field(default_factory=dict)
    encoder: EncoderFacts | None = None
    learnt_from: list[str] = field(default_factory=list)
    seen: str | None = None
    verdict: Verdict | None = None


@dataclass(frozen=True, kw_only=True)
class NormalizeRecord(Record):
    """``reference`` is the stain that the images were given: two vectors, then their strengths."""

    reference: list[float]


@dataclass(frozen=True, kw_only=True)
class CompareRecord(Record):
    """``source_test_accuracy`` is that of the fine-tuned network for each stain, under the paper's preset."""

    positive: str | None
    distinct: dict[str, int]
    source_test_accuracy: dict[str, float]


@dataclass(frozen=True, kw_only=True)
class ClassifierRecord(Record):
    """A run that has ``predictions.csv``.

    Attributes
    ----------
    positive, ranks
        As in :class:`histoshift.io.tables.severity.Severity`.
    tiling : dict
        How large images are cut.
    distinct : dict
        How many images each input has, if copies count once.
    calls : str or None
        A hash of each image's class, which survives sorting the table or saving it again.
    """

    positive: str | None
    ranks: list[int] | None
    tiling: dict[str, Any]
    method_title: str
    unadapted_title: str
    distinct: dict[str, int]
    calls: str | None = None


@dataclass(frozen=True, kw_only=True)
class OperatingPoint:
    """The ``threshold`` that should give a ``sensitivity``, and the number of ``positives`` that this rests on."""

    sensitivity: float
    threshold: float
    positives: float


@dataclass(frozen=True, kw_only=True)
class Graph:
    """The size of the target's graph, and whether its nodes are only a sample of the target."""

    nodes: int
    sampled: bool


@dataclass(frozen=True, kw_only=True)
class PredictRecord(ClassifierRecord):
    """The estimates that calibrated probabilities support. Other methods have none."""

    prevalence: dict[str, Score] | None = None
    given_prevalence: dict[str, float] | None = None
    operating_point: OperatingPoint | None = None
    graph: Graph | None = None


@dataclass(frozen=True, kw_only=True)
class AdaptRecord(PredictRecord):
    """``schedule``, ``split`` and ``source_test_accuracy`` are there if a network was trained.

    ``scale_ratio`` is the side of the target's tiles over the source's, in pixels, if that was estimated.
    ``left_out_sites`` has the accuracy on each source site, by a model that was fitted on the others.
    ``target_tiling`` is how the target's own images were cut, if it had any.
    """

    source_counts: dict[str, int]
    schedule: dict[str, Any] | None = None
    split: dict[str, int] | None = None
    source_test_accuracy: float | None = None
    scale_ratio: float | None = None
    left_out_sites: dict[str, float] = field(default_factory=dict)
    target_tiling: dict[str, Any] | None = None


@dataclass(frozen=True, kw_only=True)
class EarlierStep:
    """One intermediate set of stepwise fine-tuning. ``shared`` images were left out, being in the held-out data."""

    kind: str
    classes: dict[str, int] = field(default_factory=dict)
    shared: int = 0
    val_accuracy: float | None = None


@dataclass(frozen=True, kw_only=True)
class FinetuneRecord(ClassifierRecord):
    """The ``test`` scores are for ``scored_class``. ``baseline`` and ``auc_gain`` compare with one step alone."""

    schedule: dict[str, Any]
    split: dict[str, int]
    steps: list[EarlierStep]
    scored_class: str | None
    test: dict[str, Score]
    baseline: dict[str, Score] | None = None
    auc_gain: Score | None = None
    has_cases: bool = False


@dataclass(frozen=True, kw_only=True)
class OutlinesRecord(Record):
    """A run of ``nuclei``, and what every run about outlines says.

    ``drawn_on`` has the short hash of the image that each outline file is of.
    """

    stage_order: list[str] = field(default_factory=list)
    drawn_on: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class SegmentRecord(OutlinesRecord):
    """A run of ``segment run``, and what every run with a segmenter says.

    ``held_out`` has the short hashes of the images that the model was only validated on.
    """

    scale: dict[str, float | None]
    held_out: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class SegmentTrainRecord(SegmentRecord):
    """``corrected`` has the hash of each correction that was learnt from, by its image's short hash."""

    schedule: dict[str, Any]
    validation: dict[str, Score] | None = None
    corrected: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Signs:
    """A model's Dice on held-out source patches, and its share of foreground and its objects in a stage's patches."""

    source_dice: float | None
    foreground: float
    objects: int


@dataclass(frozen=True, kw_only=True)
class Round:
    """One round of adaptation, with the :class:`Signs` after it. ``rolled_back`` says why, or is empty if it was kept.

    The stage's ``accepted`` patches made up ``current_share`` of its training.
    """

    round: int
    current_share: float
    accepted: int
    source_dice: float | None
    foreground: float
    objects: int
    rolled_back: str


@dataclass(frozen=True, kw_only=True)
class AdaptedStage:
    """One stage of one disease. ``accuracy`` is how well it was told from the stage before, if that was measured."""

    name: str
    images: int
    disease: str
    stage: str
    accuracy: float | None
    patches: int
    start: Signs
    rounds: list[Round]


@dataclass(frozen=True, kw_only=True)
class SegmentAdaptRecord(SegmentRecord):
    """The ``plan`` of the rounds, and for each of the ``stages`` its gap and its rounds."""

    plan: dict[str, Any]
    stages: list[AdaptedStage]


@dataclass(frozen=True, kw_only=True)
class ExportRecord(Record):
    """What may leave the hospital of the run that was ``made_by`` another command.

    Each field holds only numbers, histoshift's own words, and the names of classes, stages and diseases.
    """

    made_by: str
    holds_embeddings: bool = False

    positive: str | None = None
    ranks: list[int] | None = None
    method_title: str | None = None
    unadapted_title: str | None = None
    source_counts: dict[str, int] | None = None
    prevalence: dict[str, Score] | None = None
    operating_point: OperatingPoint | None = None

    schedule: dict[str, Any] | None = None
    split: dict[str, int] | None = None
    steps: list[EarlierStep] = field(default_factory=list)
    test: dict[str, Score] | None = None
    baseline: dict[str, Score] | None = None
    auc_gain: Score | None = None
    has_cases: bool = False

    scale: dict[str, float | None] | None = None
    validation: dict[str, Score] | None = None
    stage_order: list[str] = field(default_factory=list)
    plan: dict[str, Any] | None = None
    stages: list[AdaptedStage] = field(default_factory=list)


#: The record of each command. Any other command says only what every run does.
RECORDS: dict[str, type[Record]] = {
    "adapt": AdaptRecord,
    "predict": PredictRecord,
    "compare": CompareRecord,
    "finetune": FinetuneRecord,
    "normalize": NormalizeRecord,
    "nuclei": OutlinesRecord,
    "segment train": SegmentTrainRecord,
    "segment adapt": SegmentAdaptRecord,
    "segment run": SegmentRecord,
    "export": ExportRecord,
}
