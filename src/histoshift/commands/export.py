"""``export``: what may leave the hospital. Everything written is on a list; nothing is copied and then cleaned."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from histoshift.errors import RunError
from histoshift.evaluation.audit import published
from histoshift.io.files import StrPath, file_hash
from histoshift.io.tables.paths import locate
from histoshift.io.tables.sheets import read_sheet
from histoshift.networks.weights import LOADING_ARGUMENTS, Encoder, EncoderSpec, public_name
from histoshift.report.page import thumbnail, write_report
from histoshift.results.result import Result, finished
from histoshift.runs.folder import Run, new_run, read_run
from histoshift.runs.loading import inside

# These parts of run.json hold only numbers, histoshift's own words, and the names of classes, stages and diseases.
_FACTS = (
    *("classes", "positive", "method_title", "unadapted_title", "source_counts", "prevalence", "operating_point"),
    *("schedule", "split", "test", "baseline", "auc_gain", "validation", "scale", "stages", "stage_order"),
    "has_cases",
)
_PLAN = ("patches", "source_share", "control", "guard")
_WITHOUT_FEATURES = ("Unadapted", "NetworkHead")
_PICTURES = 12


def export(run: StrPath, out: StrPath, *, pictures: bool = False, overwrite: bool = False) -> Result:
    """Write ``run``'s model, if it has one, and a report with no paths, case ids, extra columns or metadata.

    ``pictures`` adds a few thumbnails of tissue. The result's ``table`` counts the images of each class.
    """
    folder = Path(run).expanduser()
    earlier = read_run(folder)
    if earlier["command"] in ("export", "demo", "audit sheet"):
        raise RunError(f"{run} was written by '{earlier['command']}', and has nothing to export. Give a run.")
    # Words that the user typed could be anything, so only numbers and switches are kept.
    settings = {name: value for name, value in earlier["settings"].items() if isinstance(value, int | float)}
    with new_run(out, "export", settings, [folder], overwrite=overwrite) as output:
        record = output.record
        record |= {name: earlier[name] for name in _FACTS if name in earlier}
        record |= {"made_by": earlier["command"], "versions": earlier["versions"], "renames": {}}
        record["inputs"] = {role: {"images": one["images"]} for role, one in earlier.get("inputs", {}).items()}
        record["steps"] = [{"kind": step["kind"]} for step in earlier.get("steps", [])]
        if "plan" in earlier:
            words = {
                name: word if (word := earlier["plan"][name]).isalpha() else "custom" for name in ("step", "prior")
            }
            record["plan"] = {name: earlier["plan"][name] for name in _PLAN} | words
        encoder = earlier.get("encoder")
        record["encoder"] = encoder and {"name": public_name(encoder["name"]), "licence": encoder["licence"]}
        answer = _write_model(folder, earlier, output)
        counts, shown = _results(folder, earlier, pictures)
        answer.append(
            "It has pictures of tissue. Check them for burnt-in text." if shown else "It has no pictures of tissue."
        )
        answer.append(
            "Paths, file names, case ids and extra columns are left out. Names of classes and stages are kept."
        )
        tables = {"counts": counts, "methods": _compared(folder, earlier), "audit": published(folder)}
        write_report(output.draft, "export", run=record, answer=answer, pictures=shown, **tables)
        return finished(output, pd.DataFrame(counts.items(), columns=["class", "images"]), *answer)


def _write_model(folder: Path, earlier: dict[str, Any], output: Run) -> list[str]:
    if "model/segmenter.json" in earlier["outputs"]:
        from histoshift.segmentation.segmenter import Segmenter

        model = Segmenter.load(folder)
        copy = replace(model, folder=output.draft / "model", encoder=model.encoder and _renamed(model.encoder))
        for member in range(len(model.members)):
            copy.save(member, model.network(member))
        return ["The export has the model. It holds trained weights, and no embeddings of images."]
    if "model/model.json" not in earlier["outputs"]:
        return [f"A run of '{earlier['command']}' has no model, so the export is a report alone."]
    from histoshift.classification.predictor import Predictor

    predictor = Predictor.load(folder)
    predictor = replace(predictor, known={}, encoder_name=public_name(predictor.encoder_name))
    if not re.fullmatch(r"[0-9a-f]{64}", predictor.identity):
        predictor = replace(predictor, identity="")
    if predictor.encoder:
        encoder = _without_metadata(predictor.encoder, output.scratch / "encoder.safetensors")
        predictor = replace(predictor, encoder=encoder, identity=encoder.spec.identity)
    predictor.save(output.draft)
    output.record["holds_embeddings"] = holds = type(predictor.classifier).__name__ not in _WITHOUT_FEATURES
    if holds:
        return [
            "The export has the model. It holds embeddings of the images that it was fitted on: someone who has "
            "one of those images could tell that it was used. A model of '--method none' or 'finetune' holds none."
        ]
    return [
        "The export has the model. It holds no embeddings of single images, only weights and the spread of the images' "
        "features. With about a hundred images or fewer, that too can show whether a given one was used."
    ]


def _renamed(spec: EncoderSpec) -> EncoderSpec:
    """Arguments that name a file are never used, and are dropped."""
    arguments = {name: value for name, value in spec.arguments.items() if not name.startswith(LOADING_ARGUMENTS)}
    return replace(spec, name=public_name(spec.name), arguments=arguments)


def _without_metadata(encoder: Encoder, file: Path) -> Encoder:
    """A weights file's header can hold any text. One that has only its format is kept, and with it its identity."""
    import safetensors.torch

    from histoshift.networks.training import save_tensors

    with safetensors.safe_open(encoder.weights, "np") as opened:
        if (opened.metadata() or {}) in ({}, {"format": "pt"}):
            return Encoder(_renamed(encoder.spec), encoder.weights)
    save_tensors(file, safetensors.torch.load_file(encoder.weights))
    return Encoder(replace(_renamed(encoder.spec), digest=file_hash(file)), file)


def _results(folder: Path, earlier: dict[str, Any], pictures: bool) -> tuple[dict[str, int], list[tuple[str, str]]]:
    """The number of images of each class, or of objects; and captioned thumbnails if they are asked for."""
    columns = {"predictions.csv": "label", "slides.csv": "objects", "nuclei.csv": "count"}
    for name in set(columns) & set(earlier["outputs"]):
        table, root = read_sheet(inside(folder, name)), Path(earlier["inputs"]["target"]["root"])
        results = table[columns[name]]
        if name == "predictions.csv":
            counts, captions = {own: int((results == own).sum()) for own in earlier["classes"]}, results
        else:
            counts, captions = {"objects": int(results.astype(int).sum())}, results.astype(int).map("{} objects".format)
        rows = table.index[:: -(-len(table) // _PICTURES)] if pictures else []
        shown = [(captions[row], thumbnail(locate(root, table["image"][row]))) for row in rows]
        return counts, [pair for pair in shown if pair[1]]
    return {}, []


def _compared(folder: Path, earlier: dict[str, Any]) -> list[dict[str, Any]]:
    if "compare.csv" not in earlier["outputs"]:
        return []
    return pd.read_csv(inside(folder, "compare.csv"))[["method", "stain", "accuracy", "seconds"]].to_dict("records")
