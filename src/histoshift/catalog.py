"""Methods and encoders as plain data, so that the command line can list them without importing them."""

from dataclasses import dataclass

from histoshift.errors import unknown


@dataclass(frozen=True)
class Method:
    """``estimator`` names a class in :mod:`histoshift.methods`."""

    estimator: str
    title: str


@dataclass(frozen=True)
class ShortName:
    """Weights on the Hugging Face hub, and the side in pixels at which to run them."""

    hub_id: str
    size: int
    licence: str


METHODS = {
    "robust": Method(
        "RobustUDALSP", "logistic regression with class-wise alignment, smoothed over the target's mutual neighbours"
    ),
    "udalsp": Method("UDALSP", "unsupervised domain adaptation with local structure preservation (UDALSP)"),
    "none": Method("Unadapted", "logistic regression on the source alone, with no adaptation"),
}
DEFAULT_METHOD = "robust"

ENCODERS = {
    "dinov2-small": ShortName("timm/vit_small_patch14_dinov2.lvd142m", 224, "Apache-2.0"),
    "dinov2-base": ShortName("timm/vit_base_patch14_dinov2.lvd142m", 224, "Apache-2.0"),
    "resnet50": ShortName("timm/resnet50.tv_in1k", 224, "BSD-3-Clause"),
    "resnet18": ShortName("timm/resnet18.a1_in1k", 224, "Apache-2.0"),
}
DEFAULT_ENCODER = "dinov2-small"


def method_name(typed: str) -> str:
    """The catalogue's key for a method's name as someone typed it."""
    name = typed.strip().lower().replace("-", "")
    if name not in METHODS:
        raise unknown("method", typed, METHODS)
    return name
