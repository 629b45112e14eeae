"""What ``--encoder`` and ``--stain`` mean, and an encoder's files in a model."""

import os
import re
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import safetensors.numpy

from histoshift.catalog import ENCODERS, STAINS
from histoshift.errors import ImageError, InputError, RunError, SettingError, unknown
from histoshift.histology.stain import STANDARD, Stains, estimate_stains
from histoshift.io.arrays import pack
from histoshift.io.files import StrPath, read_json, write_bytes, write_json
from histoshift.io.images.opening import open_slide
from histoshift.io.outputs import is_output
from histoshift.networks.encoder_spec import MODULE, Encoder, EncoderSpec
from histoshift.networks.weights import find_encoder
from histoshift.runs.model_folder import opened_model

_WEIGHTS_FILE = "encoder.safetensors"
_SPEC_FILE = "encoder.json"
#: Ends the name of an encoder whose input is stain-normalised.
_NORMALISED = "+macenko"
_REFERENCE_SIDE = 4096


class TorchModule(Protocol):
    """A ``torch.nn.Module``, named so that a signature need not import torch."""

    def state_dict(self) -> dict[str, Any]: ...


#: An encoder as a user gives it: a name, a folder of weights, a run, or in Python a module.
EncoderLike: TypeAlias = StrPath | TorchModule


def open_encoder(encoder: EncoderLike, stain: str = "none", reference: StrPath | None = None) -> Encoder:
    """What ``--encoder``, ``--stain`` and ``--reference`` mean together.

    Parameters
    ----------
    encoder
        A name, a folder of weights, or a run, whose encoder keeps its own stain. Or a ``torch.nn.Module`` from
        normalised ``(images, 3, side, side)`` floats to vectors, tokens or maps. A module is copied, never changed.
    stain
        ``none`` or ``macenko``.
    reference
        An image whose stain ``macenko`` normalises to.
    """
    if not isinstance(encoder, str | os.PathLike):
        from histoshift.networks.user_module import module_encoder

        return stained(module_encoder(encoder), stain, reference)

    name = os.fspath(encoder)
    if name.endswith(_NORMALISED) and stain in STAINS:
        stain = "macenko"
    name = name.removesuffix(_NORMALISED)

    is_run = is_output(Path(name).expanduser())
    found = _encoder_of_run(name) if is_run else find_encoder(name)
    return stained(found, stain, reference)


def stained(encoder: Encoder, stain: str, reference: StrPath | None) -> Encoder:
    """An encoder that normalises its input as ``--stain`` and ``--reference`` ask."""
    if stain not in STAINS:
        raise unknown("stain", stain, STAINS)
    normalise = stain == "macenko"
    if reference is not None and not normalise:
        raise SettingError("--reference is the stain to normalise to. Add --stain macenko.")

    keeps_its_own = encoder.spec.stain and reference is None
    if not normalise or keeps_its_own:
        return encoder

    stains = reference_stains(reference)
    spec = replace(encoder.spec, name=encoder.spec.name + _NORMALISED, stain=stains.to_list())
    return replace(encoder, spec=spec)


def reference_stains(reference: StrPath | None) -> Stains:
    """The stains of a reference image, or the customary ones."""
    if reference is None:
        return STANDARD

    try:
        with open_slide(Path(reference).expanduser()) as slide:
            stains = estimate_stains(slide.overview(_REFERENCE_SIDE))
    except ImageError as error:
        raise InputError(f"The reference {reference}: {error}.") from error

    if stains is None:
        raise InputError(f"The reference {reference} is blank, grey or of one stain. Give a well-stained H&E image.")
    return stains


def known_encoder(name: str, holder: str) -> str:
    """An encoder's name from someone's file, if it is safe to fetch weights by it: a file never chooses a path.

    ``holder`` is what a refusal calls that file.
    """
    bare = name.removesuffix(_NORMALISED)
    if bare in ENCODERS or re.fullmatch(r"timm/\w[\w.-]*", bare):
        return name

    if name == MODULE:
        raise InputError(
            f"{holder} is made from features of a torch module, which is never saved. "
            "To use images with it, give the same module as encoder= in Python."
        )
    if bare == MODULE:
        raise InputError(
            f"{holder} is made from features of a torch module, which is never saved. To use images with it, "
            "embed them in Python with the same encoder=, stain= and reference=, and give that .npz."
        )
    raise InputError(f"{holder} is made from features of '{name}'. To use images with it, give --encoder the weights.")


def save_encoder(folder: Path, encoder: Encoder) -> None:
    """Keep the weights with the model, so that it works on a machine that has nothing else.

    Nothing is kept of a torch module: it is code, and a model holds none.
    """
    if encoder.module is not None:
        return
    write_json(folder / _SPEC_FILE, encoder.spec.to_stored())
    if encoder.spec.blocks:
        write_bytes(folder / _WEIGHTS_FILE, _first_blocks(encoder.weights, encoder.spec.blocks))
    else:
        shutil.copyfile(encoder.weights, folder / _WEIGHTS_FILE)


def _first_blocks(weights: Path, count: int) -> bytes:
    """A transformer's weights file without the blocks that never run."""
    state = safetensors.numpy.load_file(weights)
    unused = {name for name in state if name.startswith("blocks.") and int(name.split(".")[1]) >= count}
    return pack({name: array for name, array in state.items() if name not in unused})


def load_encoder(folder: Path) -> Encoder | None:
    """The encoder in a model folder. A model fitted on features alone, or with a torch module, has none."""
    if not (folder / _SPEC_FILE).exists():
        return None
    spec = EncoderSpec.from_stored(read_json(folder / _SPEC_FILE))
    return Encoder(spec, folder / _WEIGHTS_FILE)


def _encoder_of_run(run: str) -> Encoder:
    with opened_model(run) as folder:
        encoder = load_encoder(folder)
    if encoder is None:
        raise RunError(
            f"{run} was fitted on features or with a torch module, and holds no encoder. "
            "Give --encoder a name or a folder."
        )
    return encoder
