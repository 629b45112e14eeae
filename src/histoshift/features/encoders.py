"""What ``--encoder`` and ``--stain`` mean, and an encoder's files in a model."""

import re
import shutil
from dataclasses import asdict, replace
from pathlib import Path

from histoshift.catalog import ENCODERS, STAINS
from histoshift.errors import ImageError, InputError, RunError, SettingError, unknown
from histoshift.histology.stain import STANDARD, Stains, estimate_stains
from histoshift.io.files import StrPath, read_json, write_json
from histoshift.io.images.opening import open_slide
from histoshift.io.outputs import is_output
from histoshift.networks.weights import Encoder, EncoderSpec, find_encoder
from histoshift.runs.model_folder import opened_model

_WEIGHTS = "encoder.safetensors"
_SPEC = "encoder.json"
_NORMALISED = "+macenko"


def save_encoder(folder: Path, encoder: Encoder) -> None:
    """Keep the weights with the model, so that it works on a machine that has nothing else."""
    write_json(folder / _SPEC, asdict(encoder.spec))
    shutil.copyfile(encoder.weights, folder / _WEIGHTS)


def load_encoder(folder: Path) -> Encoder | None:
    """The encoder in a model folder. A model fitted on features alone has none."""
    if not (folder / _SPEC).exists():
        return None
    return Encoder(EncoderSpec(**read_json(folder / _SPEC)), folder / _WEIGHTS)


def open_encoder(name: StrPath, stain: str = "none", reference: StrPath | None = None) -> Encoder:
    """What ``--encoder``, ``--stain`` and ``--reference`` mean together. A run's encoder keeps its own stain."""
    bare = str(name).removesuffix(_NORMALISED)
    encoder = _of_run(bare) if is_output(Path(bare).expanduser()) else find_encoder(bare)
    return stained(encoder, "macenko" if bare != str(name) and stain in STAINS else stain, reference)


def stained(encoder: Encoder, stain: str, reference: StrPath | None) -> Encoder:
    """An encoder that normalises its input as ``--stain`` and ``--reference`` ask."""
    if stain not in STAINS:
        raise unknown("stain", stain, STAINS)
    normalise = stain == "macenko"
    if reference is not None and not normalise:
        raise SettingError("--reference is the stain to normalise to. Add --stain macenko.")
    if not normalise or (encoder.spec.stain and reference is None):
        return encoder
    spec = replace(encoder.spec, name=encoder.spec.name + _NORMALISED, stain=reference_stains(reference).to_list())
    return Encoder(spec, encoder.weights)


def known_encoder(name: str, holder: str) -> str:
    """An encoder's name from someone's file, if it is safe to fetch weights by it: a file never chooses a path."""
    bare = name.removesuffix(_NORMALISED)
    if bare in ENCODERS or re.fullmatch(r"timm/\w[\w.-]*", bare):
        return name
    raise InputError(f"{holder} is made from features of '{name}'. To use images with it, give --encoder the weights.")


def reference_stains(reference: StrPath | None) -> Stains:
    """The stains of a reference image, or the customary ones."""
    if reference is None:
        return STANDARD
    try:
        with open_slide(Path(reference).expanduser()) as slide:
            stains = estimate_stains(slide.overview(4096))
    except ImageError as error:
        raise InputError(f"The reference {reference}: {error}.") from error
    if stains is None:
        raise InputError(f"The reference {reference} is blank, grey or of one stain. Give a well-stained H&E image.")
    return stains


def _of_run(run: str) -> Encoder:
    with opened_model(run) as folder:
        encoder = load_encoder(folder)
    if encoder is None:
        raise RunError(f"{run} was fitted on features and holds no encoder. Give --encoder a name or a folder.")
    return encoder
