"""``demo``: run the main job on a small synthetic pair of sites."""

from pathlib import Path

from histoshift.catalog import DEFAULT_ENCODER
from histoshift.commands.adapt import adapt
from histoshift.commands.evaluate import evaluate
from histoshift.evaluation.calls import Evaluation
from histoshift.io.files import StrPath
from histoshift.results.demo_sites import draw_sites
from histoshift.results.result import Result
from histoshift.runs.folder import new_run

_SOURCE_IMAGES, _TARGET_IMAGES = 80, 100


def demo(
    out: StrPath = "histoshift-demo",
    *,
    encoder: StrPath = DEFAULT_ENCODER,
    seed: int = 0,
    device: str = "auto",
    overwrite: bool = False,
) -> Result:
    """Draw two synthetic sites in ``out/data``, adapt from one to the other in ``out/run``, and score the result."""
    data, folder = Path(out).expanduser() / "data", Path(out).expanduser() / "run"
    # The drawings depend on the seed alone, so they are drawn again freely until a run has used them.
    with new_run(data, "demo", {"seed": seed}, [], overwrite=overwrite or not (folder / "run.json").exists()) as run:
        draw_sites(run.draft, _SOURCE_IMAGES, _TARGET_IMAGES, seed)
    result = adapt(
        data / "source", data / "target", folder, encoder=encoder, seed=seed, device=device, overwrite=overwrite
    )
    scores = evaluate(folder, data / "truth.csv")
    assert isinstance(scores, Evaluation)
    summary = [
        f"Synthetic data: {_SOURCE_IMAGES} labelled drawings, and {scores.n} in another stain and scale.",
        f"Accuracy without adaptation: {scores.unadapted_accuracy:.1%}",
        f"Accuracy with adaptation:    {scores.metrics['accuracy']['value']:.1%}",
        result.summary[-1],
    ]
    return Result(folder, result.table, summary, result.record | {"evaluation": scores.to_dict()})
