"""``demo``: run the main job on a small synthetic pair of sites."""

from pathlib import Path
from typing import TYPE_CHECKING

from histoshift import options as o
from histoshift.catalog import DEFAULT_ENCODER
from histoshift.declaration import command

if TYPE_CHECKING:
    from histoshift.results.result import Result

_SOURCE_IMAGES = 80
_TARGET_IMAGES = 100


@command
def demo(
    out: o.Out = "histoshift-demo",
    *,
    encoder: o.Encoder = DEFAULT_ENCODER,
    seed: o.Seed = 0,
    device: o.Device = "auto",
    overwrite: o.Overwrite = False,
) -> "Result":
    """Run the main job on a small synthetic pair of sites.

    It draws ``source``, ``target`` and ``truth.csv`` in ``out/data``, adapts in ``out/run``, and scores the result.
    The other commands' examples use these files.

    Returns
    -------
    Result
        That of ``adapt``, whose ``record`` also has the ``evaluation``.

    Examples
    --------
    >>> import histoshift
    >>> histoshift.demo(overwrite=True).path.as_posix()
    'histoshift-demo/run'
    """
    from histoshift.commands.adapt import adapt
    from histoshift.commands.evaluate import evaluate
    from histoshift.results.demo_sites import draw_sites
    from histoshift.results.result import Result
    from histoshift.runs.folder import new_run

    data = Path(out).expanduser() / "data"
    folder = Path(out).expanduser() / "run"

    # The drawings depend on the seed alone, so they are drawn again freely until a run has used them.
    unused = not (folder / "run.json").exists()
    with new_run(data, "demo", {"seed": seed}, [], overwrite=overwrite or unused) as drawings:
        draw_sites(drawings.draft, _SOURCE_IMAGES, _TARGET_IMAGES, seed)

    run = adapt(
        data / "source", data / "target", folder, encoder=encoder, seed=seed, device=device, overwrite=overwrite
    )
    scores = evaluate(run, data / "truth.csv").to_dict()
    summary = [
        run.summary[0],
        f"Synthetic data: {_SOURCE_IMAGES} labelled drawings, and {scores['n']} in another stain and scale.",
        f"Accuracy without adaptation: {scores['unadapted_accuracy']:.1%}",
        f"Accuracy with adaptation:    {scores['metrics']['accuracy']['value']:.1%}",
        run.summary[-1],
    ]
    return Result(folder, run.table, summary, run.record | {"evaluation": scores})
