"""``compare``: run several methods on one pair of sites."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from histoshift.catalog import METHODS, PAPER_ENCODER, STAINS, is_paper, method_name
from histoshift.classification.site_features import Stage, Stages
from histoshift.classification.sites import read_sites, require_classes
from histoshift.declaration import plain_settings
from histoshift.errors import HistoshiftError, SettingError, some, unknown
from histoshift.evaluation.trials import Trial, fit_on_features, train_end_to_end
from histoshift.evaluation.truth import Truth
from histoshift.hardware import Hardware
from histoshift.io.contents import hash_images
from histoshift.io.files import StrPath
from histoshift.io.inputs import class_counts, without_test_rows
from histoshift.io.tables.labels import Renames, parse_renames
from histoshift.io.tables.severity import ClassOrder, Severity
from histoshift.io.tables.sheets import write_table
from histoshift.report.comparison import write_comparison_report
from histoshift.results.predictions import write_duplicates
from histoshift.results.result import Result, finished
from histoshift.runs.folder import Run, new_run
from histoshift.runs.provenance import check_unseen, input_paths, record_inputs, seen_by

log = logging.getLogger(__name__)

#: The ranges of the paper's Figure 10.
SWEEPS = {
    "p": (2, 4, 10, 20, 50),
    "alpha": (0.01, 0.1, 1, 10, 100, 1000, 10_000),
    "beta": (0.01, 0.1, 1, 5, 10, 100),
    "lam": (0.001, 0.01, 0.1, 1, 10),
}
_SCORES = ("accuracy", "low", "high", "sd", "sensitivity", "specificity")


def compare(
    source: StrPath,
    target: StrPath,
    out: StrPath,
    *,
    truth: StrPath | None = None,
    methods: str | Sequence[str] | None = None,
    encoder: StrPath | None = None,
    preset: str | None = None,
    stain: str = "none",
    reference: StrPath | None = None,
    mpp: float | None = None,
    source_mpp: float | None = None,
    target_mpp: float | None = None,
    sweep: bool = False,
    repeats: int = 3,
    epochs: int | None = None,
    classes: Renames = None,
    positive: str | None = None,
    order: ClassOrder = None,
    seed: int = 0,
    device: str = "auto",
    precision: str = "auto",
    cache: bool = True,
    overwrite: bool = False,
) -> Result:
    """Fit each of ``methods`` (by default, all that work on features) and tabulate the results.

    ``truth`` is used only to score. The result's ``table`` is ``compare.csv``.
    """
    settings = plain_settings(locals())
    paper, chosen = is_paper(preset), _chosen_methods(methods)
    if stain not in (*STAINS, "both"):
        raise unknown("stain", stain, (*STAINS, "both"))
    if repeats < 1:
        raise SettingError("Give --repeats of at least 1.")
    labelled, unlabelled = read_sites(source, target, classes)
    names = list(class_counts(without_test_rows(labelled)))
    severity = Severity.of(names, positive, order)
    if truth is not None:
        unlabelled = hash_images(unlabelled)
    answers = (
        None if truth is None else Truth(truth, unlabelled, names, parse_renames(classes), severity.scored_class(names))
    )
    inputs = input_paths(labelled, unlabelled, also=[truth, encoder, reference])
    with new_run(out, "compare", settings, inputs, overwrite=overwrite) as run:
        trials: list[Trial] = []
        swept: list[Trial] = []
        shared: dict[str, Stage] = {}
        for kind in STAINS if stain == "both" else [stain]:
            painted = None if (stain, kind) == ("both", "none") else reference
            stages = Stages(
                labelled,
                unlabelled,
                encoder,
                kind,
                painted,
                Hardware(device, precision, cache),
                run.scratch,
                seed,
                epochs,
                mpp if source_mpp is None else source_mpp,
                mpp if target_mpp is None else target_mpp,
            )
            only_deep = all(METHODS[name].deep for name in chosen)
            stage = shared[kind] = (
                stages.finetuned()
                if paper
                else stages.frozen(PAPER_ENCODER, whole=True)
                if only_deep
                else stages.frozen()
            )
            for name in chosen:
                log.info("Running %s.", name)
                deep = METHODS[name].deep
                trials.append(
                    train_end_to_end(stages, name, repeats) if deep else fit_on_features(stage, name, kind, severity)
                )
            if sweep or paper:
                log.info("Sweeping UDALSP's parameters.")
                steps = [{}, *({name: value} for name, values in SWEEPS.items() for value in values)]
                swept += [fit_on_features(stage, "udalsp", kind, severity, params) for params in steps]
        if not any(trial.calls for trial in trials):
            raise HistoshiftError(f"Every method failed. {trials[0].method}: {trials[0].message}")
        require_classes(stage.pair.source, names)
        check_unseen(run, seen_by(encoder), stage.pair.target)
        run.record |= {"classes": names, "positive": severity.scored_class(names)}
        return _write(run, trials, swept, shared, answers)


def _chosen_methods(methods: str | Sequence[str] | None) -> list[str]:
    if methods is None or methods == "all":
        return [name for name, method in METHODS.items() if methods or not method.deep]
    typed = [name for name in (methods.split(",") if isinstance(methods, str) else methods) if name.strip()]
    return list(dict.fromkeys(map(method_name, typed or [""])))


def _write(run: Run, trials: list[Trial], swept: list[Trial], shared: dict[str, Stage], truth: Truth | None) -> Result:
    first = next(iter(shared.values()))
    pair = first.pair
    record_inputs(run, source=pair.source, target=pair.target)
    write_duplicates(run, pair.copies, source=pair.source, target=pair.target)
    run.record["encoder"] = {
        "name": pair.source.tiles.encoder,
        "licence": first.encoder.spec.licence if first.encoder else "not stated",
    }
    if truth:
        for note in truth.align(pair.target, pair.copies[1]):
            run.warn(note)
    named = {
        trial.method + (" + macenko" if len(shared) > 1 and trial.stain != "none" else ""): trial for trial in trials
    }
    calls = pd.DataFrame({name: trial.calls[0].labels for name, trial in named.items() if trial.calls})
    agreement = pd.DataFrame({name: calls.eq(calls[name], axis=0).mean() for name in calls})
    table = pd.DataFrame({name: _row(trial, truth) for name, trial in named.items()}).T.infer_objects()
    table.insert(3 + len(_SCORES), "agreement", (agreement.sum() - 1) / (len(agreement) - 1))
    sweep = _sweep_table(swept, truth)
    write_table(run.draft / "compare.csv", table)
    write_table(run.draft / "labels.csv", pd.concat([pair.target.table["image"], calls], axis=1))
    write_table(run.draft / "agreement.csv", agreement.reset_index(names="method"))
    if len(sweep):
        write_table(run.draft / "sweep.csv", sweep)
    tuned = {kind: stage for kind, stage in shared.items() if stage.trained}
    run.record["source_test_accuracy"] = {kind: stage.test_accuracy() for kind, stage in tuned.items()}
    answer = _answer(table, run.record["source_test_accuracy"], truth is not None)
    if truth and run.record["positive"]:
        answer.append(f"The positive class is {run.record['positive']}.")
    if failed := table.index[table["status"] != "ok"].tolist():
        run.warn(f"Failed: {some(failed)}. compare.csv says why.")
    matrices = {name: truth.confusion(calls[name].to_numpy(dtype=str)) for name in calls} if truth else {}
    histories = {kind: stage.trained.history for kind, stage in tuned.items() if stage.trained}
    write_comparison_report(run.draft, run.record, answer, table, agreement, matrices, sweep, histories)
    columns = ["accuracy", "sensitivity", "specificity"] if truth else ["agreement"]
    shown = (100 * table[columns].astype(float)).add_suffix(" %").join(table[["seconds", "memory_mb", "status"]])
    return finished(run, table.reset_index(drop=True), shown.to_string(float_format="%.1f", na_rep=""), *answer)


def _row(trial: Trial, truth: Truth | None) -> dict[str, Any]:
    row = {"method": trial.method, "stain": trial.stain, "status": "ok" if trial.calls else "failed"}
    scores = dict.fromkeys(_SCORES, np.nan)
    if truth and trial.calls:
        repeats = [truth.scores(*calls) for calls in trial.calls]
        flat = pd.DataFrame([{name: s["value"] for name, s in r.items()} | r["accuracy"] for r in repeats], dtype=float)
        scores |= flat.mean().filter(_SCORES).to_dict() | {"sd": flat["accuracy"].std()}
    cost = {"seconds": trial.seconds, "memory_mb": trial.memory_mb, "repeats": len(trial.calls)}
    return row | scores | cost | {"message": trial.message}


def _sweep_table(swept: list[Trial], truth: Truth | None) -> pd.DataFrame:
    defaults = {trial.stain: trial.calls[0].labels for trial in swept if trial.calls and not trial.params}
    return pd.DataFrame(
        {
            "stain": trial.stain,
            "parameter": name,
            "value": value,
            "accuracy": truth.accuracy(calls.labels) if truth else np.nan,
            "agreement": np.mean(calls.labels == defaults.get(trial.stain)),
        }
        for trial in swept
        for calls in trial.calls
        for name, value in trial.params.items()
    )


def _answer(table: pd.DataFrame, source_accuracy: dict[str, float], scored: bool) -> list[str]:
    lines = [
        f"On the source's own test images the fine-tuned network (stain: {kind}) scores {accuracy:.1%}. "
        "'none' is that network's own head."
        for kind, accuracy in source_accuracy.items()
    ]
    if not scored:
        return [*lines, "No true labels were given, so no accuracy is claimed. Methods can agree and all be wrong."]
    best = table.loc[table["accuracy"].idxmax()]
    interval = f"95% interval {best['low']:.1%} to {best['high']:.1%}"
    return [*lines, f"The highest accuracy is {best['accuracy']:.1%} ({interval}), by {best.name}."]
