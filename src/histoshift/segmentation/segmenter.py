"""A whole segmentation model, and its ``model`` folder."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import safetensors.torch
from torch import nn

from histoshift.errors import InputError, RunError, some
from histoshift.io.files import StrPath, read_json, write_json
from histoshift.io.image_sets import ImageSet
from histoshift.io.tables.labels import fold
from histoshift.io.tables.stages import controls, find_stage
from histoshift.networks.encoder_spec import EncoderSpec
from histoshift.networks.training import save_tensors
from histoshift.networks.unet import OriginalUNet, UNet
from histoshift.runs.model_folder import opened_model
from histoshift.runs.records import EncoderFacts
from histoshift.segmentation.scale import Scale

DESCRIPTION = "segmenter.json"

Network = UNet | OriginalUNet


class Member(NamedTuple):
    """What one network of a model is for. The source's has no disease, and a stage only once it has been adapted."""

    disease: str = ""
    stage: str = ""


@dataclass(frozen=True)
class Segmenter:
    """The networks in ``folder``: the source's, then one for each stage of each disease, in order.

    ``encoder`` is ``None`` for the original U-Net.
    """

    folder: Path
    classes: list[str]
    scale: Scale
    encoder: EncoderSpec | None
    members: Sequence[Member] = (Member(),)

    @property
    def encoder_facts(self) -> EncoderFacts | None:
        """The encoder as a run's record names it."""
        return EncoderFacts(name=self.encoder.name, licence=self.encoder.licence) if self.encoder else None

    def weights(self, member: int) -> Path:
        return self.folder / (f"stage-{member}.safetensors" if member else "segmenter.safetensors")

    def save(self, member: int, net: nn.Module) -> None:
        """Write the description, and one member's weights."""
        save_tensors(self.weights(member), net.state_dict())
        write_json(self.folder / DESCRIPTION, self._stored())

    @classmethod
    def load(cls, run: StrPath) -> Self:
        with opened_model(run, DESCRIPTION, "segment train") as folder:
            return cls._from_stored(folder, read_json(folder / DESCRIPTION))

    def _stored(self) -> dict[str, Any]:
        """``segmenter.json``. To change a key takes a new format, and a migration from the last."""
        return {
            "classes": self.classes,
            "scale": self.scale.to_stored(),
            "encoder": self.encoder.to_stored() if self.encoder else None,
            "members": [{"disease": member.disease, "stage": member.stage} for member in self.members],
        }

    @classmethod
    def _from_stored(cls, folder: Path, stored: dict[str, Any]) -> Self:
        return cls(
            folder=folder,
            classes=stored["classes"],
            scale=Scale.from_stored(stored["scale"]),
            encoder=EncoderSpec.from_stored(stored["encoder"]) if stored["encoder"] else None,
            members=[Member(member["disease"], member["stage"]) for member in stored["members"]],
        )

    def network(self, member: int = 0) -> Network:
        channels = output_channels(self.classes)
        net = UNet(self.encoder, channels) if self.encoder else OriginalUNet(channels)
        try:
            net.load_state_dict(safetensors.torch.load_file(self.weights(member)))
        except (RuntimeError, safetensors.SafetensorError) as error:
            raise RunError(f"{self.weights(member)} is damaged. Copy the whole run folder again.") from error
        return net.eval()

    def name(self, member: int) -> str:
        """A member as ``slides.csv`` names it."""
        return " ".join(filter(None, self.members[member])) if member else "source"

    def choose(self, images: ImageSet) -> list[int]:
        """Each image's member: that of its disease and stage, else its disease's last. Controls get the source's."""
        chains: dict[str, list[int]] = {}
        for index, member in enumerate(self.members[1:], 1):
            chains.setdefault(fold(member.disease), []).append(index)
        if not chains:
            return [0] * len(images)

        stages = [member.stage for member in self.members]

        def member_for(disease: str, stage: str, control: bool) -> int:
            # To a model of one unnamed disease, an empty cell does not mean a control.
            healthy = "disease" in images.table and control and bool(disease or "" not in chains)
            place = find_stage(stage, stages) if stage else None
            if healthy or place == 0:
                return 0

            chain = self._chain_for(disease, chains, images)
            same_stage = [index for index in chain if place and stages[index] == stages[place]]
            return same_stage[0] if same_stage else chain[-1]

        columns = images.column("disease").tolist(), images.column("stage").tolist(), controls(images, chains)
        rows = list(zip(*columns, strict=True))
        chosen = {row: member_for(*row) for row in dict.fromkeys(rows)}
        return [chosen[row] for row in rows]

    def _chain_for(self, disease: str, chains: dict[str, list[int]], images: ImageSet) -> list[int]:
        """A disease's members. A model's only chain also serves if either it or the image names no disease."""
        if fold(disease) in chains:
            return chains[fold(disease)]
        if len(chains) == 1 and (not disease or "" in chains):
            return next(iter(chains.values()))

        known = some(sorted({member.disease for member in self.members[1:]}))
        found = f"names the disease '{disease}'" if disease else "names no disease"
        raise InputError(f"{images.origin} {found}. Give a sheet whose 'disease' is one of: {known}, or control.")


def output_channels(classes: list[str]) -> int:
    """A network has one for the background, one for each class, and one for the objects' cores."""
    return len(classes) + 2
