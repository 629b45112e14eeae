"""Options that several commands share, each described once."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from histoshift.catalog import DEFAULT_ENCODER, DEFAULT_METHOD, ENCODERS, METHODS

_ANY = "an image, a folder, a sheet (CSV, TSV, xlsx) or an .npz"
_MACHINE = "Machine"
_ENCODERS = f"{', '.join(ENCODERS)}, a timm name, a folder of weights, or a run"

Source = Annotated[
    Path, Argument(help="Labelled images: a folder with a subfolder for each class, a sheet or an .npz.")
]
Target = Annotated[Path, Argument(help=f"The images to classify: {_ANY}. Any labels are dropped.")]
Images = Annotated[Path, Argument(help="An image, a folder or a sheet (CSV, TSV, xlsx).")]
Run = Annotated[Path, Argument(help="A run folder.")]
Out = Annotated[Path, Option(help="The folder to write.")]
Method = Annotated[str | None, Option(help=f"One of: {', '.join(METHODS)}.", show_default=DEFAULT_METHOD)]
Preset = Annotated[
    str | None, Option(help="'paper' fine-tunes ResNet-50 on the source with the UDALSP paper's settings.")
]
Epochs = Annotated[int | None, Option(min=1, help="The most epochs, wherever a network is trained.")]
Stain = Annotated[str, Option(help="none, or macenko to normalise each image's stain first.")]
Reference = Annotated[Path | None, Option(help="An image whose stain to normalise to.", show_default="a fixed one")]
Encoder = Annotated[str, Option(help=f"One of {_ENCODERS}.")]
AnyEncoder = Annotated[str | None, Option(help=f"One of {_ENCODERS}.", show_default=DEFAULT_ENCODER)]
Classes = Annotated[str | None, Option(help="Rename or merge labels: old=new,old=new.")]
Params = Annotated[str | None, Option(help="Set the method's own parameters: name=number,name=number.")]
Positive = Annotated[
    str | None, Option(help="The class that counts as positive.", show_default="the disease, if that is plain")
]
Order = Annotated[
    str | None,
    Option(help="The classes from mildest to worst: a,b,c, or a,b=c if two are equal. 'none' says they are subtypes."),
]
Mpp = Annotated[float | None, Option(help="The images' microns a pixel. It wins over what the files say.")]
SourceMpp = Annotated[float | None, Option(help="The source's microns a pixel.")]
TargetMpp = Annotated[float | None, Option(help="The target's microns a pixel.", show_default="read, or estimated")]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="The seed of every random choice.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what an earlier run wrote there.")]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:N or mps.", rich_help_panel=_MACHINE)]
Precision = Annotated[
    str, Option(help="auto, float32, bfloat16 or, to embed with a ResNet, int8.", rich_help_panel=_MACHINE)
]
Cache = Annotated[bool, Option(help="Keep features between runs.", rich_help_panel=_MACHINE)]
Stages = Annotated[str | None, Option(help="The stages in order: a,b,c.", show_default="by their numbers")]
Cluster = Annotated[
    str | None,
    Option(help="A dask scheduler's address, to spread the images over its workers.", rich_help_panel=_MACHINE),
]
