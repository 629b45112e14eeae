"""``adapt``: classify one site's images from another site's labels."""

from typing import TYPE_CHECKING

from histoshift import options as o
from histoshift.declaration import command, plain_settings
from histoshift.hardware import Hardware

if TYPE_CHECKING:
    from histoshift.results.result import Result


@command
def adapt(
    source: o.Sources,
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
    case_pattern: o.CasePattern = None,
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

    A run of ``adapt``, or its export, may stand in for the source. The model is then refitted from the summaries that
    the run stored. Its labels for images of this target stay known, and its own target keeps its settings.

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
    from histoshift.classification.earlier_run import EarlierRun, TargetSettings
    from histoshift.classification.method_settings import ChosenMethod
    from histoshift.classification.plans import Request, plan_from_run, plan_from_sources
    from histoshift.classification.refitting import Refit
    from histoshift.classification.several_sources import each_source
    from histoshift.classification.site_features import Encoding, Scales, SiteEmbedder, TrainingOptions
    from histoshift.io.contents import hash_images
    from histoshift.io.tables.labels import parse_renames
    from histoshift.results.adaptation import write_adapted, write_refitted
    from histoshift.results.result import finished
    from histoshift.runs.folder import new_run
    from histoshift.runs.provenance import input_paths, seen_by

    sources = each_source(source)
    if len(sources) == 1:
        settings |= plain_settings({"source": sources[0]})

    scales = Scales.of(mpp, source_mpp, target_mpp)
    of_target = TargetSettings(scales.target, case_pattern, prevalence, sensitivity, params, precision)
    request = Request(target, known, parse_renames(classes), positive, order, of_target)

    if earlier := EarlierRun.among(sources):
        earlier.refuse_options(
            method, preset=preset, stain=stain, reference=reference, source_mpp=source_mpp, epochs=epochs
        )
        plan, same_target = plan_from_run(earlier, request)
        settings |= plain_settings(vars(plan.settings))
        hardware = Hardware(device, plan.settings.precision, cache)
        refit = Refit(earlier, hash_images(plan.target), same_target, encoder, plan.settings.target_mpp, hardware)

        inputs = input_paths(plan.target, also=[earlier.folder, known, encoder])
        with new_run(out, "adapt", settings, inputs, overwrite=overwrite) as run:
            adapted = refit.adapt(plan.method, plan.severity, plan.known)
            summary = write_refitted(run, adapted, earlier, plan.renames)
        return finished(run, adapted.table, *summary)

    encoding = Encoding(encoder, stain, reference)
    hardware = Hardware(device, precision, cache)
    plan, labelled = plan_from_sources(sources, request, ChosenMethod.of(method, preset, params, epochs))

    inputs = input_paths(*labelled.parts, plan.target, also=[known, encoder, reference])
    with new_run(out, "adapt", settings, inputs, overwrite=overwrite) as run:
        images = labelled.images(encoding, scales.source, hardware)
        training = TrainingOptions(run.scratch, seed, epochs)
        embedder = SiteEmbedder(images, plan.target, encoding, scales, hardware, training)
        adapted, sites = adapt_sites(embedder, plan.method, plan.severity, plan.known)
        summary = write_adapted(run, adapted, sites, plan.renames, seen_by(encoder))
    return finished(run, adapted.table, *summary)
