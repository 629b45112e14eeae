"""``compare``: run several methods on one pair of sites."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from histoshift import options as o
from histoshift.declaration import command, plain_settings
from histoshift.hardware import Hardware

if TYPE_CHECKING:
    from histoshift.results.result import Result


@command
def compare(
    source: o.Source,
    target: o.Target,
    out: o.Out,
    *,
    truth: Annotated[
        o.ImagesLike | None, o.Option("The target's true labels, used only to score.", Path, o.SHEET)
    ] = None,
    methods: Annotated[
        str | Sequence[str] | None,
        o.Option("A,B,... or all.", python="str or list of str", shown="all that work on features"),
    ] = None,
    encoder: o.AnyEncoder = None,
    preset: o.Preset = None,
    stain: Annotated[str, o.Option("none, macenko or both.")] = "none",
    reference: o.Reference = None,
    mpp: o.Mpp = None,
    source_mpp: o.SourceMpp = None,
    target_mpp: o.TargetMpp = None,
    sweep: Annotated[bool, o.Option("Also vary UDALSP's p, alpha, beta and lambda.", bool)] = False,
    repeats: Annotated[int, o.Option("How often to train each deep method.", int, least=1)] = 3,
    epochs: o.Epochs = None,
    classes: o.Classes = None,
    positive: o.Positive = None,
    order: o.Order = None,
    case_pattern: o.CasePattern = None,
    seed: o.Seed = 0,
    device: o.Device = "auto",
    precision: o.Precision = "auto",
    cache: o.Cache = True,
    overwrite: o.Overwrite = False,
) -> "Result":
    """Run several methods on one pair of sites.

    The images are embedded once. A method that fails gets a row that says why.

    Returns
    -------
    Result
        Its ``table`` is ``compare.csv``, with a row for each method.

    Examples
    --------
    >>> import histoshift
    >>> data = "histoshift-demo/data"
    >>> study = histoshift.compare(
    ...     f"{data}/source", f"{data}/target", "study", truth=f"{data}/truth.csv", methods=["none", "robust"]
    ... )
    >>> study.table["status"].tolist()
    ['ok', 'ok']
    """
    settings = plain_settings(locals())

    from histoshift.classification.site_features import Encoding, Scales, SiteEmbedder, TrainingOptions
    from histoshift.classification.sites import read_sites, require_classes
    from histoshift.evaluation.comparison import Programme, run_comparison
    from histoshift.evaluation.truth import Truth
    from histoshift.io.contents import hash_images
    from histoshift.io.inputs import class_counts, read_labelled, with_cases_where_found, without_test_rows
    from histoshift.io.tables.labels import parse_renames
    from histoshift.io.tables.severity import Severity
    from histoshift.results.comparison import write_comparison
    from histoshift.results.predictions import write_duplicates
    from histoshift.results.result import finished
    from histoshift.runs.folder import new_run
    from histoshift.runs.provenance import input_paths, seen_by, warn_if_seen, write_inputs
    from histoshift.runs.records import CompareRecord, EncoderFacts

    programme = Programme.of(methods, stain, preset, sweep, repeats)
    encoding = Encoding(encoder, stain, reference)
    scales = Scales.of(mpp, source_mpp, target_mpp)
    hardware = Hardware(device, precision, cache)

    labelled, unlabelled = with_cases_where_found(case_pattern, *read_sites(source, target, classes))
    names = list(class_counts(without_test_rows(labelled)))
    severity = Severity.of(names, positive, order)

    answers = None
    if truth is not None:
        unlabelled = hash_images(unlabelled)
        answers = Truth(read_labelled(truth), unlabelled, names, parse_renames(classes), severity.scored_class(names))

    inputs = input_paths(labelled, unlabelled, also=[truth, encoder, reference])
    with new_run(out, "compare", settings, inputs, overwrite=overwrite) as run:
        training = TrainingOptions(run.scratch, seed, epochs)
        embedder = SiteEmbedder(labelled, unlabelled, encoding, scales, hardware, training)
        comparison = run_comparison(embedder, programme, severity)

        pair = comparison.first.pair
        require_classes(pair.source, names)
        licence = comparison.first.encoder.spec.licence if comparison.first.encoder else "not stated"
        record = CompareRecord(
            seen=warn_if_seen(run, seen_by(encoder), pair.target),
            inputs=write_inputs(run, source=pair.source, target=pair.target),
            distinct=write_duplicates(run, pair.copies, source=pair.source, target=pair.target),
            classes=names,
            positive=severity.scored_class(names),
            encoder=EncoderFacts(name=pair.source.tiles.encoder, licence=licence),
            source_test_accuracy=comparison.source_test_accuracy(),
        )
        table, summary = write_comparison(run, run.describe(record), comparison, answers)
    return finished(run, table, *summary)
