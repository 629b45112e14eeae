"""Options that several commands share, each described once."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from histoshift.catalog import DEFAULT_ENCODER, ENCODERS, METHODS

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
Method = Annotated[str, Option(help=f"One of: {', '.join(METHODS)}.")]
Encoder = Annotated[str, Option(help=f"One of {_ENCODERS}.")]
AnyEncoder = Annotated[str | None, Option(help=f"One of {_ENCODERS}.", show_default=DEFAULT_ENCODER)]
Classes = Annotated[str | None, Option(help="Rename or merge labels: old=new,old=new.")]
Params = Annotated[str | None, Option(help="Set the method's own parameters: name=number,name=number.")]
Positive = Annotated[str | None, Option(help="The class that counts as positive.", show_default="the disease")]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="The seed of every random choice.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what an earlier run wrote there.")]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:N or mps.", rich_help_panel=_MACHINE)]
Precision = Annotated[str, Option(help="auto, float32 or bfloat16.", rich_help_panel=_MACHINE)]
Cache = Annotated[bool, Option(help="Keep features between runs.", rich_help_panel=_MACHINE)]
