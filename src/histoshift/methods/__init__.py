"""Features in, labels out: scikit-learn estimators with ``fit(X, y, *, X_target)``."""

from histoshift.methods.artl import ARTL, MEDA
from histoshift.methods.base import Ability, Adapter
from histoshift.methods.gfk import GFK
from histoshift.methods.head import NetworkHead
from histoshift.methods.jda import JDA, TCA
from histoshift.methods.jgsa import JGSA
from histoshift.methods.linear import Unadapted
from histoshift.methods.pgcd import PGCD
from histoshift.methods.robust import RobustUDALSP
from histoshift.methods.transport import OTGL
from histoshift.methods.udalsp import UDALSP

__all__ = [
    "ARTL",
    "GFK",
    "JDA",
    "JGSA",
    "MEDA",
    "OTGL",
    "PGCD",
    "TCA",
    "UDALSP",
    "Ability",
    "Adapter",
    "NetworkHead",
    "RobustUDALSP",
    "Unadapted",
]
