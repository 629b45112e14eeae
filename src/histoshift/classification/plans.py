"""From the arguments of ``adapt`` to all that its fit needs. Whatever can be refused is, before any embedding."""

import logging
from dataclasses import dataclass
from functools import cached_property

from histoshift.catalog import DEFAULT_METHOD
from histoshift.classification.earlier_run import EarlierRun, TargetSettings
from histoshift.classification.known_labels import KnownLabels, earlier_answers, sheet_answers
from histoshift.classification.method_settings import Aims, ChosenMethod
from histoshift.classification.new_classes import severity_for
from histoshift.classification.several_sources import SourceSites
from histoshift.classification.sites import announce
from histoshift.errors import some
from histoshift.io.contents import hash_images
from histoshift.io.image_sets import HashedSet, ImageSet
from histoshift.io.inputs import (
    class_counts,
    read_labelled,
    read_unlabelled,
    with_cases_where_found,
    without_test_rows,
)
from histoshift.io.tables.labels import fold
from histoshift.io.tables.severity import ClassOrder, Severity
from histoshift.options import ImagesLike

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    """The arguments that concern the target and the classes, as the user gave them."""

    target: ImagesLike
    known: ImagesLike | None
    renames: dict[str, str]
    positive: str | None
    order: ClassOrder
    settings: TargetSettings

    @cached_property
    def sheet(self) -> ImageSet | None:
        return None if self.known is None else read_labelled(self.known)

    @property
    def sheet_labels(self) -> set[str]:
        """The labels of ``known``, folded."""
        return set() if self.sheet is None else set(map(fold, self.sheet.column("label")))


@dataclass(frozen=True)
class Plan:
    """A ``method`` that is ready to be fitted to a ``target``, with the ``settings`` that hold in the end."""

    method: ChosenMethod
    target: ImageSet
    known: KnownLabels
    severity: Severity
    renames: dict[str, str]
    settings: TargetSettings


def plan_from_sources(sources: list, request: Request, method: ChosenMethod) -> tuple[Plan, SourceSites]:
    settings = request.settings
    given = SourceSites.read(sources, request.renames, request.sheet_labels)
    *parts, target = with_cases_where_found(settings.case_pattern, *given.parts, read_unlabelled(request.target))
    sites = SourceSites(parts)

    labelled = without_test_rows(sites.listed)
    counts = class_counts(labelled)
    names = list(counts)
    announce(counts, target)
    method.estimator.check_size(len(labelled) + len(without_test_rows(target)))

    known = KnownLabels()
    if request.sheet is not None:
        method.refuse_aims(Aims(has_known_labels=True))
        target = hash_images(target)
        known = KnownLabels.of(sheet_answers(request.sheet, target, names, request.renames), names)

    classes = known.with_classes_of(names)
    if classes == names:
        severity = Severity.of(names, request.positive, request.order)
    else:
        positive = request.positive if request.positive and fold(request.positive) in map(fold, names) else None
        severity = severity_for(classes, Severity.of(names, positive), names)
        severity = severity.changed(classes, request.positive, request.order)
    return _aimed(Plan(method, target, known, severity, request.renames, settings), classes), sites


def plan_from_run(earlier: EarlierRun, request: Request) -> tuple[Plan, bool]:
    """The plan, and whether the target is the earlier run's own."""
    before = earlier.predictor
    renames = earlier.renames_with(request.renames, request.sheet_labels)
    target = hash_images(read_unlabelled(request.target))
    without_test_rows(target)
    announce(earlier.source_counts, target)

    same_target = earlier.had_target(target)
    settings = earlier.settings_for(target, request.settings) if same_target else request.settings

    known = _known_after(earlier, request.sheet, target, renames)
    classes = known.with_classes_of(earlier.source_counts)
    if dropped := [name for name in before.classes if name not in classes]:
        log.warning("The new model lacks %s: neither the source nor a label of this target has it.", some(dropped))
    severity = severity_for(classes, before.severity, before.classes).changed(classes, request.positive, request.order)

    method = ChosenMethod.of(DEFAULT_METHOD, None, settings.params, None)
    (with_cases,) = with_cases_where_found(settings.case_pattern, target)
    return _aimed(Plan(method, with_cases, known, severity, renames, settings), classes), same_target


def _known_after(
    earlier: EarlierRun, sheet: ImageSet | None, target: HashedSet, renames: dict[str, str]
) -> KnownLabels:
    """The labels of the ``sheet``, and those that the earlier run had for other images of this target."""
    answers = {} if sheet is None else sheet_answers(sheet, target, earlier.predictor.classes, renames)
    return KnownLabels.of(earlier_answers(earlier.predictor.known, target, answers) | answers, earlier.source_counts)


def _aimed(plan: Plan, classes: list[str]) -> Plan:
    plan.severity.require_order(classes, plan.target.column("case"))
    plan.method.aim(Aims(plan.settings.prevalence, plan.settings.sensitivity), classes, plan.severity.positive)
    return plan
