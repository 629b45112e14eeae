"""The model in an export. It is written afresh from what is allowed; nothing is copied and then cleaned."""

import re
from dataclasses import replace
from pathlib import Path

from histoshift.io.files import file_hash
from histoshift.networks.weights import LOADING_ARGUMENTS, Encoder, EncoderSpec, public_name
from histoshift.runs.folder import Run
from histoshift.runs.records import Record

_WITH_EMBEDDINGS = (
    "The export has the model. It holds embeddings of the images that it was fitted on: someone who has "
    "one of those images could tell that it was used. A model of '--method none' or 'finetune' holds none."
)
_WITHOUT_EMBEDDINGS = (
    "The export has the model. It holds no embeddings of single images, only weights and the spread of the images' "
    "features. With about a hundred images or fewer, that too can show whether a given one was used."
)
_WITH_SUMMARY = "It has the means and spread of the source's classes, so 'histoshift adapt' can take it as a source."


def write_exported_model(folder: Path, original: Record, output: Run) -> tuple[str, bool]:
    """Write the model of the run in ``folder``. Return a sentence on what it holds, and whether that is embeddings."""
    if "model/segmenter.json" in original.outputs:
        _write_segmenter(folder, output)
        return "The export has the model. It holds trained weights, and no embeddings of images.", False
    if "model/model.json" not in original.outputs:
        return f"A run of '{original.command}' has no model, so the export is a report alone.", False

    return _write_predictor(folder, output)


def _write_segmenter(folder: Path, output: Run) -> None:
    from histoshift.segmentation.segmenter import Segmenter

    model = Segmenter.load(folder)
    copy = replace(model, folder=output.draft / "model", encoder=model.encoder and _renamed(model.encoder))
    for member in range(len(model.members)):
        copy.save(member, model.network(member))


def _write_predictor(folder: Path, output: Run) -> tuple[str, bool]:
    """Return as ``write_exported_model`` does."""
    from histoshift.classification.storage import load_predictor, save_predictor
    from histoshift.methods import Ability

    predictor = load_predictor(folder)
    predictor = replace(predictor, known={}, encoder_name=public_name(predictor.encoder_name))
    if not re.fullmatch(r"[0-9a-f]{64}", predictor.identity):
        predictor = replace(predictor, identity="")
    if predictor.encoder:
        encoder = _without_metadata(predictor.encoder, output.scratch / "encoder.safetensors")
        predictor = replace(predictor, encoder=encoder, identity=encoder.spec.identity)

    save_predictor(predictor, output.draft)
    holds_embeddings = Ability.NO_EMBEDDINGS not in predictor.classifier.supports
    sentences = [_WITH_EMBEDDINGS if holds_embeddings else _WITHOUT_EMBEDDINGS]
    if predictor.source:
        sentences.append(_WITH_SUMMARY)
    return " ".join(sentences), holds_embeddings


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
