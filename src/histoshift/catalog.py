"""Methods and encoders as plain data, so that the command line can list them without importing them."""

from dataclasses import dataclass

from histoshift.errors import unknown


@dataclass(frozen=True)
class Method:
    """``estimator`` names a class in ``histoshift.methods`` or, if ``deep``, in ``histoshift.networks``."""

    estimator: str
    title: str
    deep: bool = False


@dataclass(frozen=True)
class ShortName:
    """Weights on the Hugging Face hub, and the side in pixels at which to run them.

    With ``recipe_of``, it is that other short name's weights, used by the recipe of ``networks/recipe.py``.
    """

    hub_id: str
    size: int
    licence: str
    recipe_of: str | None = None


METHODS = {
    "robust": Method(
        "RobustUDALSP", "a linear discriminant, smoothed over the target's neighbours, that allows for an offset"
    ),
    "udalsp": Method("UDALSP", "unsupervised domain adaptation with local structure preservation (UDALSP)"),
    "none": Method("Unadapted", "logistic regression on the source alone, with no adaptation"),
    "tca": Method("TCA", "transfer component analysis (TCA)"),
    "jda": Method("JDA", "joint distribution adaptation (JDA)"),
    "gfk": Method("GFK", "the geodesic flow kernel (GFK)"),
    "otgl": Method("OTGL", "optimal transport with a group lasso (OT-GL)"),
    "jgsa": Method("JGSA", "joint geometrical and statistical alignment (JGSA)"),
    "artl": Method("ARTL", "adaptation regularisation (ARTL)"),
    "meda": Method("MEDA", "manifold embedded distribution alignment (MEDA)"),
    "pgcd": Method("PGCD", "probability-based graph embedding (PGCD)"),
    "finetune": Method("SourceOnly", "a network trained on the source alone", deep=True),
    "dan": Method("DAN", "a deep adaptation network (DAN)", deep=True),
    "jan": Method("JAN", "a joint adaptation network (JAN)", deep=True),
    "cdan": Method("CDAN", "a conditional domain adversarial network (CDAN+E)", deep=True),
    "dcan": Method("DCAN", "a domain conditioned adaptation network (DCAN)", deep=True),
}
DEFAULT_METHOD = "robust"

ENCODERS = {
    "dinov2-tissue": ShortName("timm/vit_small_patch14_dinov2.lvd142m", 224, "Apache-2.0", recipe_of="dinov2-small"),
    "dinov2-small": ShortName("timm/vit_small_patch14_dinov2.lvd142m", 224, "Apache-2.0"),
    "dinov2-base": ShortName("timm/vit_base_patch14_dinov2.lvd142m", 224, "Apache-2.0"),
    "resnet50": ShortName("timm/resnet50.tv_in1k", 224, "BSD-3-Clause"),
    "resnet18": ShortName("timm/resnet18.a1_in1k", 224, "Apache-2.0"),
    "vgg16": ShortName("timm/vgg16.tv_in1k", 224, "BSD-3-Clause"),
    "inception_v3": ShortName("timm/inception_v3.tv_in1k", 299, "BSD-3-Clause"),
}
ALEXNET = "alexnet"
DEFAULT_ENCODER = "dinov2-tissue"
DEFAULT_ARCHITECTURE = "resnet18"
PAPER_ENCODER = "resnet50"
STAINS = ("none", "macenko")


def method_name(typed: str) -> str:
    """The catalogue's key for a method's name as someone typed it."""
    name = typed.strip().lower().replace("-", "").replace("mdda", "meda")
    if name not in METHODS:
        raise unknown("method", typed, METHODS)
    return name


def is_paper(preset: str | None) -> bool:
    """Whether ``--preset`` asks for a paper's own settings."""
    if preset not in (None, "paper"):
        raise unknown("preset", str(preset), ["paper"])
    return preset == "paper"
