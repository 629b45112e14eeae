"""A whole segmentation model, and its ``model`` folder."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import safetensors.torch

from histoshift.deep.training import save_tensors
from histoshift.deep.unet import OriginalUNet, UNet
from histoshift.deep.weights import EncoderSpec
from histoshift.io.files import StrPath, file_hash, read_json, write_json
from histoshift.models.store import opened_model
from histoshift.segment.scale import Scale

DESCRIPTION, _WEIGHTS = "segmenter.json", "segmenter.safetensors"


@dataclass
class Segmenter:
    """``encoder`` is ``None`` for the original U-Net. ``digest`` names a loaded model by content."""

    net: UNet | OriginalUNet
    classes: list[str]
    scale: Scale
    encoder: EncoderSpec | None
    digest: str = ""

    def save(self, run: Path) -> None:
        save_tensors(run / "model" / _WEIGHTS, self.net.state_dict())
        description = {
            "classes": self.classes,
            "scale": asdict(self.scale),
            "encoder": self.encoder and asdict(self.encoder),
        }
        write_json(run / "model" / DESCRIPTION, description)

    @classmethod
    def load(cls, run: StrPath) -> Self:
        with opened_model(run, DESCRIPTION, "segment train") as folder:
            description = read_json(folder / DESCRIPTION)
            classes, spec = description["classes"], description["encoder"] and EncoderSpec(**description["encoder"])
            net = UNet(spec, len(classes) + 2) if spec else OriginalUNet(len(classes) + 2)
            net.load_state_dict(safetensors.torch.load_file(folder / _WEIGHTS))
            digest = file_hash(folder / _WEIGHTS) + file_hash(folder / DESCRIPTION)
            return cls(net.eval(), classes, Scale(**description["scale"]), spec, digest)
