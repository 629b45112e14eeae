"""Find an encoder's weights and read the preprocessing that travels with them. Named weights need no torch."""

import logging
import re
import shutil
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from histoshift.catalog import ALEXNET, ENCODERS, METHODS
from histoshift.errors import WeightsError
from histoshift.io.files import atomic, cache_folder, data_hash, file_hash, read_json, write_json
from histoshift.networks.encoder_spec import MODULE, UNKNOWN_LICENCE, Encoder, EncoderSpec, frozen_only
from histoshift.networks.recipe import Recipe

log = logging.getLogger(__name__)

#: A configuration from someone else must not be able to name a file to read.
LOADING_ARGUMENTS = ("pretrained", "checkpoint_path", "cache_dir")
#: The two files of a folder as timm publishes one.
CONFIG = "config.json"
WEIGHTS = "model.safetensors"
_FOLDER_PREFIX = "local-dir:"


def find_encoder(name: str) -> Encoder:
    """Resolve a short name, a timm name, a hub repository or a folder. Only weights not yet here are downloaded."""
    name = _canonical(name)
    if name == ALEXNET:
        from histoshift.networks.alexnet import downloaded_alexnet

        return from_file(name, downloaded_alexnet())

    if name not in ENCODERS and _means_a_folder(name):
        return _from_folder(_as_folder(name))

    if name not in ENCODERS:
        return _from_hub(_repository(name))

    carried = _carried(name)
    found = _described(name, carried / CONFIG, carried / WEIGHTS) if carried else _from_hub(ENCODERS[name].hub_id)
    if not ENCODERS[name].recipe_of:
        return found
    recipe = Recipe.for_architecture(found.spec.architecture)
    return replace(found, spec=replace(found.spec, name=name, recipe=recipe))


def from_file(architecture: str, weights: Path) -> Encoder:
    """An architecture's usual preprocessing, with the weights in a safetensors file."""
    import timm

    from histoshift.networks import alexnet  # noqa: F401  # Importing it tells timm of it.

    name = _canonical(architecture)
    if name in ENCODERS and ENCODERS[name].recipe_of:
        raise frozen_only("Training", name)

    timm_name = ENCODERS[name].hub_id.removeprefix("timm/") if name in ENCODERS else name
    if not timm.is_model(timm_name):
        raise WeightsError(f"--weights needs an architecture as --arch, and timm has no '{architecture}'.")

    usual = timm.models.get_pretrained_cfg(timm_name).to_dict()  # type: ignore[union-attr]
    config = {"architecture": timm_name.partition(".")[0], "pretrained_cfg": usual}
    spec = replace(_spec(name, config, weights), licence=UNKNOWN_LICENCE)
    return Encoder(spec, weights)


def write_timm_folder(folder: Path, encoder: Encoder) -> None:
    """Save an encoder as timm publishes one, so that the folder can be given wherever weights are asked for."""
    spec = encoder.spec
    spec.require_plain_network("A folder of weights")
    config: dict[str, Any] = {
        "architecture": spec.architecture,
        "model_args": spec.arguments,
        "pretrained_cfg": {
            "input_size": [3, spec.size, spec.size],
            "license": spec.licence,
            "mean": spec.mean,
            "std": spec.std,
            "interpolation": spec.interpolation,
        },
    }
    if spec.stain:
        config["stain"] = spec.stain

    write_json(folder / CONFIG, config)
    with atomic(folder / WEIGHTS) as temporary:
        shutil.copyfile(encoder.weights, temporary)


def public_name(name: str) -> str:
    """An encoder's name if it is a published one. Any other is the user's own word, and becomes a hash."""
    published = "|".join([*ENCODERS, ALEXNET, MODULE, r"timm/[a-z0-9_.-]+", r"custom-[0-9a-f]{8}"])
    trainings = "|".join(["finetuned", *METHODS])
    if re.fullmatch(rf"({published})(\+macenko| \(({trainings})\))*", name):
        return name
    return f"custom-{data_hash(name)[:8]}"


def carried_folder() -> Path:
    """Where a folder named by a short name stands in for the download."""
    return cache_folder() / "weights"


def is_here(short: str) -> bool:
    """Whether a short name's weights can be had with no network."""
    from huggingface_hub import try_to_load_from_cache

    if _carried(short):
        return True
    cached = [try_to_load_from_cache(ENCODERS[short].hub_id, file) for file in (CONFIG, WEIGHTS)]
    return all(isinstance(path, str) for path in cached)


def weights_name(short: str) -> str:
    """The short name under which an encoder's plain weights are carried."""
    return ENCODERS[short].recipe_of or short


def _carried(short: str) -> Path | None:
    """The carried folder that has a short name's weights, if there is one."""
    folders = (carried_folder() / name for name in (short, weights_name(short)))
    return next((folder for folder in folders if (folder / WEIGHTS).is_file()), None)


def _canonical(name: str) -> str:
    """A short name, however it is punctuated: ``VGG-16`` is ``vgg16``. Any other name stays as it is."""
    if Path(name).is_dir():
        return name
    short_names = {_unpunctuated(short): short for short in [*ENCODERS, ALEXNET]}
    return short_names.get(_unpunctuated(name), name)


def _unpunctuated(name: str) -> str:
    return re.sub(r"[-_ ]", "", name.lower())


def _as_folder(name: str) -> Path:
    return Path(name.removeprefix(_FOLDER_PREFIX)).expanduser()


def _means_a_folder(name: str) -> bool:
    """Whether it is one, or is written as no hub repository could be."""
    return (
        _as_folder(name).exists()
        or Path(name).is_absolute()
        or name.startswith((_FOLDER_PREFIX, ".", "~"))
        or "\\" in name
        or name.count("/") > 1
    )


def _from_folder(folder: Path) -> Encoder:
    if not (folder / WEIGHTS).is_file() or not (folder / CONFIG).is_file():
        raise WeightsError(f"{folder} has no encoder weights. Give a folder with timm's {CONFIG} and {WEIGHTS}.")
    return _described(folder.resolve().name, folder / CONFIG, folder / WEIGHTS)


def _from_hub(repository: str) -> Encoder:
    short_names = (weights_name(short) for short, entry in ENCODERS.items() if entry.hub_id == repository)
    name = next(short_names, repository)
    return _described(name, _fetch(repository, CONFIG), _fetch(repository, WEIGHTS))


def _repository(name: str) -> str:
    """The hub repository that a timm name or a repository's own name stands for."""
    name = name.removeprefix("hf-hub:").removeprefix("hf_hub:")
    if "/" in name:
        return name

    import timm

    known = timm.list_pretrained()
    if name not in known and not any(entry.startswith(f"{name}.") for entry in known):
        near = get_close_matches(name, [*ENCODERS, *known], n=1)
        hint = f"Did you mean '{near[0]}'? " if near else ""
        raise WeightsError(f"No weights for '{name}'. {hint}Give {', '.join(ENCODERS)}, a timm name or a folder.")
    return timm.models.get_pretrained_cfg(name).hf_hub_id or f"timm/{name}"  # type: ignore[union-attr]


def _fetch(repository: str, file: str) -> Path:
    """A file of ``owner/name`` or ``owner/name@revision``. The hub is asked only if its cache lacks the file."""
    from huggingface_hub import try_to_load_from_cache

    repo, _, revision = repository.partition("@")
    try:
        found = try_to_load_from_cache(repo, file, revision=revision or None)
        if not isinstance(found, str):
            from huggingface_hub import hf_hub_download

            log.info("Downloading %s of %s. This happens once.", file, repo)
            found = hf_hub_download(repo, file, revision=revision or None)
    except Exception as error:  # The hub client raises its HTTP library's errors as well as its own.
        raise WeightsError(
            f"The weights of {repo} are not on this machine and could not be downloaded. "
            f"Copy {CONFIG} and {WEIGHTS} from huggingface.co/{repo} into a folder, and give that folder as --encoder. "
            "'histoshift doctor' shows another way."
        ) from error
    return Path(found)


def _described(name: str, config_file: Path, weights: Path) -> Encoder:
    try:
        spec = _spec(name, read_json(config_file), weights)
    except (KeyError, TypeError, ValueError) as error:
        raise WeightsError(f"{config_file} is not a timm configuration. Use the timm edition of the model.") from error
    return Encoder(spec, weights)


def _spec(name: str, config: dict[str, Any], weights: Path) -> EncoderSpec:
    """Read timm's configuration. For an encoder that the catalog lists, the catalog's size and licence hold."""
    architecture = config["architecture"]
    preprocessing = config.get("pretrained_cfg", config)

    hub_id = f"timm/{architecture}.{preprocessing.get('tag')}"
    listed = next((entry for entry in ENCODERS.values() if entry.hub_id == hub_id), None)
    if listed:
        size = listed.size
        licence = listed.licence
    else:
        size = int(preprocessing["input_size"][-1])
        licence = preprocessing.get("license") or UNKNOWN_LICENCE

    return EncoderSpec(
        name=name,
        architecture=architecture,
        size=size,
        mean=list(preprocessing["mean"]),
        std=list(preprocessing["std"]),
        interpolation=preprocessing.get("interpolation", "bicubic"),
        digest=file_hash(weights),
        licence=licence,
        arguments=config.get("model_args") or {},
        stain=config.get("stain"),
    )
