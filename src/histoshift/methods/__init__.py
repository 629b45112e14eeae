"""Features in, labels out: scikit-learn estimators with ``fit(X, y, *, X_target)``."""

from histoshift.methods.base import Adapter
from histoshift.methods.linear import Unadapted
from histoshift.methods.robust import RobustUDALSP
from histoshift.methods.udalsp import UDALSP

__all__ = ["UDALSP", "Adapter", "RobustUDALSP", "Unadapted"]
