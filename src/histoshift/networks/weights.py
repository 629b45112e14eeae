"""Find an encoder's weights and read the preprocessing that travels with them. Named weights need no torch."""

import logging
import re
import shutil
from dataclasses import asdict, dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from histoshift.catalog import ALEXNET, ENCODERS, METHODS
from histoshift.errors import WeightsError
from histoshift.io.files import atomic, cache_folder, data_hash, file_hash, read_json, write_json

log = logging.getLogger(__name__)

MAX_SIZE = 2048
#: A configuration from someone else must not be able to name a file to read.
LOADING_ARGUMENTS = ("pretrained", "checkpoint_path", "cache_dir")
CONFIG, WEIGHTS = "config.json", "model.safetensors"


@dataclass(frozen=True)
class EncoderSpec:
    """How to build an encoder and prepare its input.

    ``digest`` is the SHA-256 of its weights file, and ``stain`` the reference that images are normalised to, if any.
    """

    name: str
    architecture: str
    size: int
    mean: list[float]
    std: list[float]
    interpolation: str
    digest: str
    licence: str = "not stated"
    arguments: dict[str, Any] = field(default_factory=dict)
    stain: list[float] | None = None

    def __post_init__(self) -> None:
        if not 8 <= self.size <= MAX_SIZE:
            raise ValueError(f"an input of {self.size} pixels is not between 8 and {MAX_SIZE}")

    @property
    def identity(self) -> str:
        """A hash of all that decides the features. The same weights have the same one under any name."""
        return data_hash(asdict(self) | {"name": "", "licence": ""})


@dataclass(frozen=True)
class Encoder:
    """An encoder that is on this machine."""

    spec: EncoderSpec
    weights: Path


def find_encoder(name: str) -> Encoder:
    """Resolve a short name, a timm name, a hub repository or a folder. Only weights not yet here are downloaded."""
    name = _short(name)
    if name == ALEXNET:
        from histoshift.networks.alexnet import downloaded_alexnet

        return from_file(name, downloaded_alexnet())
    folder = Path(name.removeprefix("local-dir:")).expanduser()
    if name not in ENCODERS and (folder.exists() or name.startswith("local-dir:") or _is_path(name)):
        if not (folder / WEIGHTS).is_file() or not (folder / CONFIG).is_file():
            raise WeightsError(f"{folder} has no encoder weights. Give a folder with timm's {CONFIG} and {WEIGHTS}.")
        return _described(folder.resolve().name, folder / CONFIG, folder / WEIGHTS)
    if name in ENCODERS and (carried_folder() / name / WEIGHTS).is_file():
        return _described(name, carried_folder() / name / CONFIG, carried_folder() / name / WEIGHTS)
    repository = _repository(name)
    short = next((key for key, entry in ENCODERS.items() if entry.hub_id == repository), repository)
    return _described(short, _fetch(repository, CONFIG), _fetch(repository, WEIGHTS))


def public_name(name: str) -> str:
    """An encoder's name if it is a published one. Any other is the user's own word, and becomes a hash."""
    published = "|".join([*ENCODERS, ALEXNET, r"timm/[a-z0-9_.-]+", r"custom-[0-9a-f]{8}"])
    steps = "|".join(["finetuned", *METHODS])
    return name if re.fullmatch(rf"({published})(\+macenko| \(({steps})\))*", name) else f"custom-{data_hash(name)[:8]}"


def carried_folder() -> Path:
    """Where a folder named by a short name stands in for the download."""
    return cache_folder() / "weights"


def is_here(short: str) -> bool:
    """Whether a short name's weights can be had with no network."""
    from huggingface_hub import try_to_load_from_cache

    cached = (try_to_load_from_cache(ENCODERS[short].hub_id, file) for file in (CONFIG, WEIGHTS))
    return (carried_folder() / short / WEIGHTS).is_file() or all(isinstance(path, str) for path in cached)


def from_file(architecture: str, weights: Path) -> Encoder:
    """An architecture's usual preprocessing, with the weights in a safetensors file."""
    import timm

    from histoshift.networks import alexnet  # noqa: F401  # Importing it tells timm of it.

    name = _short(architecture)
    model = ENCODERS[name].hub_id.removeprefix("timm/") if name in ENCODERS else name
    if not timm.is_model(model):
        raise WeightsError(f"--weights needs an architecture as --arch, and timm has no '{architecture}'.")
    usual = timm.models.get_pretrained_cfg(model).to_dict()  # type: ignore[union-attr]
    config = {"architecture": model.partition(".")[0], "pretrained_cfg": usual}
    return Encoder(replace(_spec(name, config, weights), licence="not stated"), weights)


def write_timm_folder(folder: Path, encoder: Encoder) -> None:
    """Save an encoder as timm publishes one, so that the folder can be given wherever weights are asked for."""
    spec = encoder.spec
    preprocessing = {"input_size": [3, spec.size, spec.size], "license": spec.licence}
    preprocessing |= {"mean": spec.mean, "std": spec.std, "interpolation": spec.interpolation}
    config = {"architecture": spec.architecture, "model_args": spec.arguments, "pretrained_cfg": preprocessing}
    write_json(folder / CONFIG, config | ({"stain": spec.stain} if spec.stain else {}))
    with atomic(folder / WEIGHTS) as temporary:
        shutil.copyfile(encoder.weights, temporary)


def _short(name: str) -> str:
    """A short name, however it is punctuated: ``VGG-16`` is ``vgg16``."""
    plain = {re.sub(r"[-_ ]", "", short): short for short in [*ENCODERS, ALEXNET]}
    return name if Path(name).is_dir() else plain.get(re.sub(r"[-_ ]", "", name.lower()), name)


def _is_path(name: str) -> bool:
    return Path(name).is_absolute() or name.startswith((".", "~")) or "\\" in name or name.count("/") > 1


def _repository(name: str) -> str:
    if name in ENCODERS:
        return ENCODERS[name].hub_id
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
        return Encoder(_spec(name, read_json(config_file), weights), weights)
    except (KeyError, TypeError, ValueError) as error:
        raise WeightsError(f"{config_file} is not a timm configuration. Use the timm edition of the model.") from error


def _spec(name: str, config: dict[str, Any], weights: Path) -> EncoderSpec:
    architecture, preprocessing = config["architecture"], config.get("pretrained_cfg", config)
    hub_id = f"timm/{architecture}.{preprocessing.get('tag')}"
    listed = next((entry for entry in ENCODERS.values() if entry.hub_id == hub_id), None)
    return EncoderSpec(
        name=name,
        architecture=architecture,
        size=listed.size if listed else int(preprocessing["input_size"][-1]),
        mean=list(preprocessing["mean"]),
        std=list(preprocessing["std"]),
        interpolation=preprocessing.get("interpolation", "bicubic"),
        digest=file_hash(weights),
        licence=listed.licence if listed else preprocessing.get("license") or "not stated",
        arguments=config.get("model_args") or {},
        stain=config.get("stain"),
    )
