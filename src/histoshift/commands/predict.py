"""``predict``: apply a saved model to new images."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from histoshift import options as o
from histoshift.declaration import command, plain_settings
from histoshift.hardware import Hardware

if TYPE_CHECKING:
    from histoshift.results.result import Result


@command
def predict(
    run: o.Run,
    images: o.Target,
    out: o.Out,
    *,
    encoder: Annotated[
        o.EncoderLike | None,
        o.Option(
            "The weights, for a model that was fitted on .npz features or with a Python module.",
            python="str, path or torch.nn.Module",
        ),
    ] = None,
    mpp: o.Mpp = None,
    positive: o.Positive = None,
    order: o.Order = None,
    case_pattern: o.CasePattern = None,
    device: o.Device = "auto",
    precision: o.Precision = "auto",
    cache: o.Cache = True,
    cluster: o.Cluster = None,
    overwrite: o.Overwrite = False,
) -> "Result":
    """Classify new images with a saved model.

    It needs no source images and refits nothing, so an image's answer does not depend on its batch.

    Returns
    -------
    Result
        Its ``table`` is ``predictions.csv``.

    Examples
    --------
    >>> import histoshift
    >>> new = histoshift.predict("histoshift-demo/run", ["histoshift-demo/data/target/synthetic-000.png"], "new")
    >>> len(new.table)
    1
    """
    settings = plain_settings(locals())

    from dataclasses import replace

    from histoshift.classification.new_images import check_batch, embed_for
    from histoshift.classification.storage import load_predictor
    from histoshift.evaluation.verdict import batch_verdict
    from histoshift.features.copies import copy_groups
    from histoshift.io.inputs import read_unlabelled, with_cases_where_found
    from histoshift.results.browsing import Sources
    from histoshift.results.predictions import Calls, with_estimates, write_classifier, write_duplicates, write_findings
    from histoshift.results.result import finished
    from histoshift.runs.folder import new_run
    from histoshift.runs.loading import load_record
    from histoshift.runs.provenance import input_paths, warn_if_seen, write_inputs

    folder = Path(run).expanduser()
    original = load_record(folder)
    predictor = load_predictor(folder)
    predictor.severity = predictor.severity.changed(predictor.classes, positive, order)

    (given,) = with_cases_where_found(case_pattern, read_unlabelled(images))
    predictor.severity.require_order(predictor.classes, given.column("case"))

    with new_run(out, "predict", settings, input_paths(given, also=[run, encoder]), overwrite=overwrite) as output:
        new = embed_for(predictor, str(folder), given, encoder, mpp, Hardware(device, precision, cache, cluster))
        (copies,) = copy_groups(new)
        calls = Calls(predictor, new, predictor.predict(new), copies)

        seen = warn_if_seen(output, original.learnt_from, new)
        inputs = write_inputs(output, target=new)
        batch = check_batch(predictor, new, copies, mpp)
        for warning in batch.warnings:
            output.warn(warning)

        distinct = write_duplicates(output, [copies], target=new)
        shared = write_classifier(output, predictor, calls.table, distinct, inputs)
        verdict = batch_verdict(predictor, new, calls.table, batch, original.verdict)
        shared = replace(shared, renames=original.renames, seen=seen, verdict=verdict)
        record = output.describe(with_estimates(shared, calls))
        summary = write_findings(output, record, calls, Sources.load(folder), {})
    return finished(output, calls.table, *summary)
