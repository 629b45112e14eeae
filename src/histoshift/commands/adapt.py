"""``adapt``: classify one site's images from another site's labels."""

from typing import TYPE_CHECKING

from histoshift import options as o
from histoshift.declaration import command, plain_settings
from histoshift.hardware import Hardware

if TYPE_CHECKING:
    from histoshift.results.result import Result


@command
def adapt(
    source: o.Source,
    target: o.Target,
    out: o.Out,
    *,
    method: o.Method = None,
    encoder: o.AnyEncoder = None,
    preset: o.Preset = None,
    stain: o.Stain = "none",
    reference: o.Reference = None,
    mpp: o.Mpp = None,
    source_mpp: o.SourceMpp = None,
    target_mpp: o.TargetMpp = None,
    epochs: o.Epochs = None,
    classes: o.Classes = None,
    positive: o.Positive = None,
    order: o.Order = None,
    prevalence: o.Prevalence = None,
    sensitivity: o.Sensitivity = None,
    known: o.Known = None,
    params: o.Params = None,
    seed: o.Seed = 0,
    device: o.Device = "auto",
    precision: o.Precision = "auto",
    cache: o.Cache = True,
    overwrite: o.Overwrite = False,
) -> "Result":
    """Classify one site's images from another site's labels.

    It writes the calls, a model for ``predict``, and a report. The target's own labels never reach the fit.

    Returns
    -------
    Result
        Its ``table`` is ``predictions.csv``, with a row for each readable image of the target.

    Examples
    --------
    >>> import histoshift
    >>> run = histoshift.adapt("histoshift-demo/data/source", "histoshift-demo/data/target", "adapted")
    >>> run.table.columns[:5].tolist()
    ['image', 'label', 'p_benign', 'p_malignant', 'flag']
    """
    settings = plain_settings(locals())

    from histoshift.classification.adaptation import adapt_sites
    from histoshift.classification.known_labels import known_labels
    from histoshift.classification.method_settings import Aims, ChosenMethod
    from histoshift.classification.site_features import Encoding, Scales, SiteEmbedder, TrainingOptions
    from histoshift.classification.sites import read_sites
    from histoshift.io.contents import hash_images
    from histoshift.io.inputs import class_counts, read_labelled, without_test_rows
    from histoshift.io.tables.labels import parse_renames
    from histoshift.io.tables.severity import Severity
    from histoshift.results.adaptation import write_adapted
    from histoshift.results.result import finished
    from histoshift.runs.folder import new_run
    from histoshift.runs.provenance import input_paths, seen_by

    chosen = ChosenMethod.of(method, preset, params, epochs)
    encoding = Encoding(encoder, stain, reference)
    scales = Scales.of(mpp, source_mpp, target_mpp)
    hardware = Hardware(device, precision, cache)
    renames = parse_renames(classes)

    labelled, unlabelled = read_sites(source, target, classes)
    chosen.estimator.check_size(len(without_test_rows(labelled)) + len(without_test_rows(unlabelled)))

    names = list(class_counts(without_test_rows(labelled)))
    severity = Severity.of(names, positive, order)
    severity.require_order(names, unlabelled.column("case"))
    chosen.aim(Aims(prevalence, sensitivity, known is not None), names, severity.positive)

    given = {}
    if known is not None:
        unlabelled = hash_images(unlabelled)
        given = known_labels(read_labelled(known), unlabelled, names, renames)

    inputs = input_paths(labelled, unlabelled, also=[known, encoder, reference])
    with new_run(out, "adapt", settings, inputs, overwrite=overwrite) as run:
        training = TrainingOptions(run.scratch, seed, epochs)
        embedder = SiteEmbedder(labelled, unlabelled, encoding, scales, hardware, training)
        adapted = adapt_sites(embedder, chosen, severity, given)
        summary = write_adapted(run, adapted, renames, seen_by(encoder))
    return finished(run, adapted.table, *summary)
