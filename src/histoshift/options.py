"""What each argument of a command means, said once for the function's docstring and for the command line.

A command's signature gives each of its arguments one of these types, and its default. Nothing heavy is imported here.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias, Union

from histoshift.catalog import DEFAULT_ENCODER, DEFAULT_METHOD, ENCODERS, METHODS

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd
    import torch

#: A command's result counts as the path of what it wrote.
PathLike: TypeAlias = str | os.PathLike[str]
ImagesLike: TypeAlias = Union[PathLike, "pd.DataFrame", "np.ndarray", Sequence[Union[PathLike, "np.ndarray"]]]
EncoderLike: TypeAlias = Union[PathLike, "torch.nn.Module"]


@dataclass(frozen=True)
class Option:
    """The description of one argument.

    Attributes
    ----------
    help : str
        What it is for.
    kind : type
        What the command line reads it as. ``list[Path]`` may be repeated.
    python : str
        What Python takes, where that is more than ``kind``.
    shown : str
        The default in words, where the signature has ``None``.
    least, most : number, optional
        The range that the command line accepts.
    machine : bool
        Whether it is about how to compute, and not about what.
    """

    help: str
    kind: Any = str
    python: str = ""
    shown: str = ""
    least: float | None = None
    most: float | None = None
    machine: bool = False


IMAGES = "path, DataFrame, or list of paths or arrays"
SHEET = "path or DataFrame"
_ENCODERS = f"One of {', '.join(ENCODERS)}, a timm name, a folder of weights, or a run."
_MODULE = "str, path, result or torch.nn.Module"

# What is read and written.
Source = Annotated[
    ImagesLike, Option("Labelled images: a folder with a subfolder for each class, a sheet or an .npz.", Path, IMAGES)
]
Sources = Annotated[
    ImagesLike | Sequence[Union[PathLike, "pd.DataFrame"]],
    Option(
        "Labelled images: a folder with a subfolder for each class, a sheet or an .npz. Each of several is a site. "
        "Or a run of adapt, or its export, which needs no source image.",
        list[Path],
        "path, DataFrame, result, or list of those",
    ),
]
Target = Annotated[
    ImagesLike,
    Option(
        "The images to classify: an image, a folder, a sheet (CSV, TSV, xlsx) or an .npz. Any labels are dropped.",
        Path,
        IMAGES,
    ),
]
Images = Annotated[ImagesLike, Option("An image, a folder or a sheet (CSV, TSV, xlsx).", Path, IMAGES)]
Run = Annotated[PathLike, Option("A run folder.", Path, "path or result")]
Out = Annotated[PathLike, Option("The folder to write.", Path)]
Overwrite = Annotated[bool, Option("Replace what an earlier run wrote there.", bool)]

# Classes, cases and stages.
Classes = Annotated[
    str | Mapping[str, str] | None, Option("Rename or merge labels: old=new,old=new.", python="str or dict")
]
Positive = Annotated[str | None, Option("The class that counts as positive.", shown="the disease, if that is plain")]
Order = Annotated[
    str | Sequence[str] | None,
    Option(
        "The classes from mildest to worst: a,b,c, or a,b=c if two are equal. 'none' says that they are subtypes.",
        python="str or list of str",
    ),
]
CasePattern = Annotated[str | None, Option("A regular expression that finds the case in a file's name.")]
Stages = Annotated[
    str | Sequence[str] | None,
    Option("The stages in order: a,b,c.", python="str or list of str", shown="by their numbers"),
]

# From pixels to features.
Encoder = Annotated[EncoderLike, Option(_ENCODERS, python=_MODULE)]
AnyEncoder = Annotated[EncoderLike | None, Option(_ENCODERS, python=_MODULE, shown=DEFAULT_ENCODER)]
Stain = Annotated[str, Option("none, or macenko to normalise each image's stain first.")]
Reference = Annotated[PathLike | None, Option("An image whose stain to normalise to.", Path, shown="a fixed one")]
Mpp = Annotated[float | None, Option("The images' microns a pixel. It wins over what the files say.", float)]
SourceMpp = Annotated[float | None, Option("The source's microns a pixel.", float)]
TargetMpp = Annotated[float | None, Option("The target's microns a pixel.", float, shown="read, or estimated")]

# Fitting.
Method = Annotated[str | None, Option(f"One of: {', '.join(METHODS)}.", shown=DEFAULT_METHOD)]
Params = Annotated[
    str | Mapping[str, float] | None,
    Option("Set the method's own parameters: name=number,name=number.", python="str or dict"),
]
Prevalence = Annotated[
    float | str | Mapping[str, float] | None,
    Option("The target's known mix: 0.1, 10% or name=0.1,name=0.3.", python="float, str or dict"),
]
Sensitivity = Annotated[float | None, Option("The share of positives to find, such as 0.98.", float)]
Known = Annotated[
    ImagesLike | None,
    Option("A sheet that gives a few target images a class, or 'not usable'. They are never scored.", Path, SHEET),
]
Preset = Annotated[str | None, Option("'paper' fine-tunes ResNet-50 on the source with the UDALSP paper's settings.")]
Epochs = Annotated[int | None, Option("The most epochs, wherever a network is trained.", int, least=1)]
Seed = Annotated[int, Option("The seed of every random choice.", int, least=0, most=2**32 - 1)]

# The machine.
Device = Annotated[str, Option("auto, cpu, cuda, cuda:N or mps.", machine=True)]
Precision = Annotated[str, Option("auto, float32, bfloat16 or, to embed with a ResNet, int8.", machine=True)]
Cache = Annotated[bool, Option("Keep features between runs.", bool, machine=True)]
Cluster = Annotated[
    str | None, Option("A dask scheduler's address, to spread the images over its workers.", machine=True)
]
