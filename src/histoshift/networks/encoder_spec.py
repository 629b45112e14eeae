"""What an encoder is, and how its description is stored."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from histoshift.errors import SettingError
from histoshift.io.files import data_hash
from histoshift.networks.recipe import Recipe

if TYPE_CHECKING:
    from torch import nn

MIN_SIZE = 8
MAX_SIZE = 2048
#: The name and the architecture of every encoder that is given as a ``torch.nn.Module``.
MODULE = "torch-module"
UNKNOWN_LICENCE = "not stated"


@dataclass(frozen=True)
class EncoderSpec:
    """How to build an encoder and prepare its input.

    Attributes
    ----------
    name
        What messages and reports call it.
    architecture, arguments
        timm's name for the network, and the keywords that build it.
    size
        The side of its input, in pixels.
    mean, std
        What each channel is normalised by, on a scale of 0 to 1.
    interpolation
        How an image is resized to ``size``.
    digest
        The SHA-256 of its weights file as published, or of a module's structure and weights.
    licence
        The licence of its weights.
    stain
        The reference that images are normalised to, if any.
    recipe
        How its features are made, if not by one pass of the whole network.
    """

    name: str
    architecture: str
    size: int
    mean: list[float]
    std: list[float]
    interpolation: str
    digest: str
    licence: str = UNKNOWN_LICENCE
    arguments: dict[str, Any] = field(default_factory=dict)
    stain: list[float] | None = None
    recipe: Recipe | None = None

    def __post_init__(self) -> None:
        if not MIN_SIZE <= self.size <= MAX_SIZE:
            raise ValueError(f"an input of {self.size} pixels is not between {MIN_SIZE} and {MAX_SIZE}")

    @property
    def identity(self) -> str:
        """A hash of all that decides the features. The same weights have the same one under any name."""
        return data_hash(self.to_stored() | {"name": "", "licence": ""})

    @property
    def blocks(self) -> int | None:
        """How many of the network's blocks run, if not all."""
        return self.recipe.blocks if self.recipe else None

    @property
    def unmapped_identity(self) -> str:
        """A hash of all that decides the input of :meth:`mapped`."""
        return replace(self, recipe=self.recipe and replace(self.recipe, feature_map=None)).identity

    def mapped(self, outputs: np.ndarray) -> np.ndarray:
        """The encoder's features, from ``(rows, width)`` outputs of its network."""
        feature_map = self.recipe and self.recipe.feature_map
        return feature_map.apply(outputs) if feature_map else outputs

    def to_stored(self) -> dict[str, Any]:
        """The description as a model's files hold it.

        Saved models and files of features hold ``identity``, so a key that is added or renamed here disowns them.
        """
        stored = {
            "name": self.name,
            "architecture": self.architecture,
            "size": self.size,
            "mean": self.mean,
            "std": self.std,
            "interpolation": self.interpolation,
            "digest": self.digest,
            "licence": self.licence,
            "arguments": self.arguments,
            "stain": self.stain,
        }
        return stored | {"recipe": self.recipe.to_stored()} if self.recipe else stored

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> Self:
        """The inverse of :meth:`to_stored`."""
        return cls(
            name=stored["name"],
            architecture=stored["architecture"],
            size=stored["size"],
            mean=stored["mean"],
            std=stored["std"],
            interpolation=stored["interpolation"],
            digest=stored["digest"],
            licence=stored.get("licence", UNKNOWN_LICENCE),
            arguments=stored.get("arguments", {}),
            stain=stored.get("stain"),
            recipe=Recipe.from_stored(stored["recipe"]) if "recipe" in stored else None,
        )

    def require_plain_network(self, work: str) -> None:
        """Stop ``work``, such as ``"Training"``, that needs a plain network which can be built again from files."""
        if self.architecture == MODULE:
            raise SettingError(f"{work} cannot use a torch module. Give the encoder as a name or a timm folder.")
        if self.recipe:
            raise frozen_only(work, self.name)


def frozen_only(work: str, name: str) -> SettingError:
    """The refusal of ``work`` with an encoder that has a recipe."""
    return SettingError(
        f"{work} cannot use {name}, which gives frozen features only. Give dinov2-small: it has the same weights."
    )


@dataclass(frozen=True)
class Encoder:
    """An encoder that is on this machine.

    Attributes
    ----------
    spec
        Its description.
    weights
        Its safetensors file. It means nothing where there is a ``module``.
    module
        Our own copy of the network, if the user gave one in place of a name.
    """

    spec: EncoderSpec
    weights: Path
    module: "nn.Module | None" = field(default=None, repr=False, compare=False)
