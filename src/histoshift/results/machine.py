"""What ``doctor`` finds on this machine, and the weights that it carries to another."""

import platform
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

import psutil

from histoshift.catalog import DEFAULT_ARCHITECTURE, DEFAULT_ENCODER, ENCODERS
from histoshift.errors import RunError
from histoshift.executor import cores
from histoshift.features.cache import cache_file, cache_limit
from histoshift.io.images.suffixes import SLIDE_SUFFIXES
from histoshift.networks.weights import find_encoder, is_here, weights_name, write_timm_folder
from histoshift.runs.folder import LIBRARIES
from histoshift.version import __version__

_DEFAULTS = (weights_name(DEFAULT_ENCODER), DEFAULT_ARCHITECTURE)


def machine_facts() -> dict[str, str]:
    """One line of text for each thing that is checked."""
    memory = psutil.virtual_memory()
    return {
        "histoshift": f"{__version__}, Python {platform.python_version()}, {platform.platform()}",
        "libraries": ", ".join(f"{name} {version(name)}" for name in LIBRARIES),
        "machine": f"{cores()} cores, {memory.available / 1e9:.1f} of {memory.total / 1e9:.1f} GB free",
        **_networks(),
        "slides": _slides(),
        "cache": _cache(),
        "weights here": ", ".join(filter(is_here, ENCODERS)) or "none",
    }


def carry_weights(folder: Path) -> None:
    """Put the default encoders in ``folder``, downloading any that is not here."""
    if taken := [name for name in _DEFAULTS if (folder / name).exists()]:
        raise RunError(f"{folder / taken[0]} exists. Give --carry a folder without it.")
    encoders = {name: find_encoder(name) for name in _DEFAULTS}
    for name, encoder in encoders.items():
        write_timm_folder(folder / name, encoder)


def _cache() -> str:
    file = cache_file()
    size = sum(path.stat().st_size for path in file.parent.glob("*.sqlite"))
    return (
        f"{size / 1e6:,.0f} MB of at most {cache_limit() / 1e9:g} GB in {file} "
        "(HISTOSHIFT_CACHE_GB sets the limit, and --clear-cache empties it)"
    )


def _networks() -> dict[str, str]:
    try:
        device = import_module("histoshift.device").choose_device()
    except (ImportError, OSError) as error:
        return {"device": f"none: PyTorch does not load ({error}). Install it again."}
    return {"device": device.name, "precision": device.precision}


def _slides() -> str:
    try:
        library = import_module("openslide").__library_version__
    except (ImportError, OSError) as error:
        return f"TIFF only: OpenSlide does not load ({error}). Install openslide-bin again."
    return f"OpenSlide {library}: TIFF, {', '.join(suffix[1:] for suffix in SLIDE_SUFFIXES)}"
