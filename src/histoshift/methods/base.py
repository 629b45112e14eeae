"""What every method shares: checked inputs, a fixed row order, prediction and plain state."""

from abc import ABCMeta, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from enum import Enum, auto
from typing import Any, ClassVar, Self

import numpy as np
import psutil
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from histoshift.errors import LimitError, SettingError
from histoshift.methods.extremes import LARGEST_SCORED, check_source, ordinary_rows, refuse_beyond
from histoshift.methods.pipelines import refuse_untransformed

FLOATS = [np.float64, np.float32]
_CHUNK = 2048

#: From an array's name in a saved model, which never changes, to the attribute that holds it.
Schema = Mapping[str, str]


class Ability(Enum):
    """What only some estimators can do. Ask with ``Ability.GROUPS in estimator.supports``."""

    #: ``fit`` takes ``X_known`` and ``y_known``.
    KNOWN_LABELS = auto()
    #: ``fit`` takes ``cases``, ``copies``, ``sites`` and ``target_copies``.
    GROUPS = auto()
    #: ``fit_summary`` takes a ``SourceSummary`` in place of the source's rows.
    SOURCE_SUMMARY = auto()
    #: Probabilities are calibrated. It has ``prevalence``, ``sensitivity``, ``positive`` and ``check_settings``.
    CALIBRATION = auto()
    #: It learns no more from over 40,000 target rows than from a sample of that many.
    SAMPLED_TARGET = auto()
    #: Its saved state holds no row of a single image.
    NO_EMBEDDINGS = auto()


class Adapter(ClassifierMixin, BaseEstimator, metaclass=ABCMeta):
    """A classifier for a target site, fitted on labelled source rows and unlabelled target rows.

    No argument of ``fit`` can carry the target's labels by accident. A target row that lies absurdly far from all
    the others is labelled, but plays no part in the fit.

    Attributes
    ----------
    classes_ : (classes,)
        The source's labels, sorted.
    transduction_ : (target rows,)
        The labels given to ``X_target``. They equal ``predict(X_target)``.
    label_distributions_ : (target rows, classes)
        Their probabilities.

    Examples
    --------
    A Pipeline transforms only ``X`` unless it is told otherwise, and ``fit`` then refuses. Name ``X_target``, and
    ``X_known`` if you give it, in ``transform_input``:

    >>> import sklearn
    >>> from sklearn.pipeline import Pipeline
    >>> from sklearn.preprocessing import StandardScaler
    >>> from histoshift.methods import RobustUDALSP
    >>> X, y, X_target = [[100, 1], [100, 2], [103, 1], [103, 2]], list("aabb"), [[100.5, 4], [103, 5]]
    >>> with sklearn.config_context(enable_metadata_routing=True):
    ...     parts = [("scale", StandardScaler()), ("adapt", RobustUDALSP().set_fit_request(X_target=True))]
    ...     pipeline = Pipeline(parts, transform_input=["X_target"]).fit(X, y, X_target=X_target)
    >>> pipeline[-1].transduction_.tolist()
    ['a', 'b']
    """

    #: What this estimator can do, beyond what all can.
    supports: ClassVar[frozenset[Ability]] = frozenset()
    #: The arrays that every saved model of this estimator holds.
    stored: ClassVar[Schema] = {"n_features_in_": "n_features_in_"}
    #: The arrays that only some of its saved models hold.
    stored_if_set: ClassVar[Schema] = {}
    #: The most source and target rows together, for methods that hold a square matrix of them.
    max_rows: ClassVar[float] = np.inf
    #: The bytes that such a method needs for each pair of rows.
    bytes_a_pair: ClassVar[int] = 0
    #: Scores times this are log-probabilities, up to a constant.
    _sharpness: ClassVar[float] = 1.0

    def fit(self, X: ArrayLike, y: ArrayLike, *, X_target: ArrayLike) -> Self:
        """Learn to classify the target site.

        Parameters
        ----------
        X : (source rows, width)
            Features of the source site.
        y : (source rows,)
            Their labels, of at least two classes.
        X_target : (target rows, width)
            Features of the target site, with no labels.

        Returns
        -------
        Adapter
            This estimator, fitted.

        Examples
        --------
        >>> from histoshift.methods import Unadapted
        >>> model = Unadapted(C=1).fit([[0], [1], [4], [5]], list("aabb"), X_target=[[1], [4]])
        >>> model.transduction_.tolist()
        ['a', 'b']
        """
        refuse_untransformed(X_target=X_target)
        source, codes, target = self._checked(X, y, X_target)
        ordinary = target[ordinary_rows(source, target)]

        source_order = content_order(source)
        target_order = content_order(ordinary)
        with self._solving():
            self._fit(source[source_order], codes[source_order], ordinary[target_order])
            return self._label_target(target)

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Score each row for each class. A row's scores depend on that row alone.

        Parameters
        ----------
        X : (rows, width)
            Features of the target site.

        Returns
        -------
        (rows, classes)
            Scores in the order of ``classes_``, also for two classes. Higher is likelier.

        Examples
        --------
        >>> from histoshift.methods import Unadapted
        >>> model = Unadapted(C=1).fit([[0], [1], [4], [5]], list("aabb"), X_target=[[1], [4]])
        >>> model.decision_function([[0], [2], [5]]).shape
        (3, 2)
        """
        check_is_fitted(self)
        return self._chunked_scores(self._checked_rows(X, "X"))

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Give each row a probability for each class.

        Parameters
        ----------
        X : (rows, width)
            Features of the target site.

        Returns
        -------
        (rows, classes)
            Probabilities in the order of ``classes_``. They are calibrated only with ``Ability.CALIBRATION``.

        Examples
        --------
        >>> from histoshift.methods import Unadapted
        >>> model = Unadapted(C=1).fit([[0], [1], [4], [5]], list("aabb"), X_target=[[1], [4]])
        >>> model.predict_proba([[2.5]]).round(2).tolist()
        [[0.5, 0.5]]
        """
        return softmax(self._sharpness * self.decision_function(X), axis=1)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Give each row a class.

        Parameters
        ----------
        X : (rows, width)
            Features of the target site.

        Returns
        -------
        (rows,)
            Labels from ``classes_``.

        Examples
        --------
        >>> from histoshift.methods import Unadapted
        >>> model = Unadapted(C=1).fit([[0], [1], [4], [5]], list("aabb"), X_target=[[1], [4]])
        >>> model.predict([[0], [5]]).tolist()
        ['a', 'b']
        """
        return self.decide(self.predict_proba(X))

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        """Choose the class to call from probabilities, such as those pooled over an image's tiles.

        Parameters
        ----------
        probabilities : (rows, classes)
            In the order of ``classes_``.

        Returns
        -------
        (rows,)
            Labels from ``classes_``.

        Examples
        --------
        >>> from histoshift.methods import Unadapted
        >>> model = Unadapted(C=1).fit([[0], [1], [4], [5]], list("aabb"), X_target=[[1], [4]])
        >>> model.decide(np.array([[0.2, 0.8]])).tolist()
        ['b']
        """
        return self.classes_[probabilities.argmax(axis=1)]

    @classmethod
    def check_size(cls, rows: int) -> None:
        """Refuse a job that is too large, before any work is done. ``fit`` does so too.

        Parameters
        ----------
        rows : int
            The number of source and target rows together.

        Raises
        ------
        LimitError
            If the job is past the method's limit, or would not fit in memory.

        Examples
        --------
        >>> from histoshift.methods import UDALSP
        >>> UDALSP.check_size(100)
        """
        if rows > cls.max_rows:
            raise LimitError(
                f"{cls.__name__} takes at most {cls.max_rows:,} source and target rows together, not {rows:,}. "
                "Use --method robust, which has no such limit."
            )

        needed = cls.bytes_a_pair * rows**2
        free = psutil.virtual_memory().available
        if needed > free:
            raise LimitError(
                f"{cls.__name__} needs about {needed / 1e9:.1f} GB for {rows:,} rows, and {free / 1e9:.1f} GB is free. "
                "Use --method robust, whose memory grows only with the rows."
            )

    def get_state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Give what ``from_state`` needs to rebuild this fitted estimator.

        Returns
        -------
        plain : dict
            The parameters and the classes, as JSON data.
        arrays : dict
            Numeric arrays, under the names in ``stored`` and ``stored_if_set``.

        Examples
        --------
        >>> from histoshift.methods import Unadapted
        >>> model = Unadapted(C=1).fit([[0], [1], [4], [5]], list("aabb"), X_target=[[1], [4]])
        >>> plain, arrays = model.get_state()
        >>> sorted(arrays)
        ['coef_', 'intercept_', 'n_features_in_']
        """
        check_is_fitted(self)
        optional = {name: attribute for name, attribute in self.stored_if_set.items() if hasattr(self, attribute)}
        schema = {**self.stored, **optional}

        plain = {"params": self.get_params(), "classes": self.classes_.tolist()}
        arrays = {name: np.asarray(getattr(self, attribute)) for name, attribute in schema.items()}
        return plain, arrays

    @classmethod
    def from_state(cls, plain: dict[str, Any], arrays: dict[str, np.ndarray]) -> Self:
        """Rebuild a fitted estimator.

        Parameters
        ----------
        plain, arrays : dict
            What ``get_state`` gave.

        Returns
        -------
        Adapter
            An estimator that predicts as the original did. It has no ``transduction_``.

        Raises
        ------
        KeyError
            If an array that ``stored`` names is missing.

        Examples
        --------
        >>> from histoshift.methods import Unadapted
        >>> model = Unadapted(C=1).fit([[0], [1], [4], [5]], list("aabb"), X_target=[[1], [4]])
        >>> Unadapted.from_state(*model.get_state()).predict([[0], [5]]).tolist()
        ['a', 'b']
        """
        estimator = cls(**plain["params"])
        estimator.classes_ = np.array(plain["classes"])

        optional = {name: attribute for name, attribute in cls.stored_if_set.items() if name in arrays}
        for name, attribute in {**cls.stored, **optional}.items():
            array = arrays[name]
            setattr(estimator, attribute, array if array.ndim else array.item())
        return estimator

    def _checked(self, X: ArrayLike, y: ArrayLike, X_target: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Check the arguments of ``fit``, set ``classes_``, and return the source, its class numbers and the target."""
        source, labels = validate_data(self, X, y, dtype=FLOATS, ensure_all_finite=False)
        target = self._checked_rows(X_target, "the target")
        self.check_size(len(source) + len(target))
        self.classes_, codes = source_classes(source, labels)
        return source, codes, target

    @contextmanager
    def _solving(self) -> Iterator[None]:
        """Give the cause when the method's equations have no solution for these features."""
        try:
            yield
        except np.linalg.LinAlgError as error:
            raise SettingError(
                f"{type(self).__name__} has no solution for these features ({error}). "
                "They vary too little, or the two sites' are on different scales. Embed both alike."
            ) from error

    def _require_positive(self, *names: str) -> None:
        """Refuse a value of 0 or less for any of the parameters with these ``names``."""
        wrong = [name for name in names if not getattr(self, name) > 0]
        if wrong:
            raise SettingError(f"{type(self).__name__} needs {' and '.join(wrong)} above 0.")

    def _checked_rows(self, X: ArrayLike, name: str) -> np.ndarray:
        """``X`` as floats of the source's width. ``name`` is what a message calls it."""
        rows = validate_data(self, X, reset=False, dtype=FLOATS, ensure_all_finite=False)
        refuse_beyond(rows, LARGEST_SCORED, name)
        return rows

    def _label_target(self, target: np.ndarray) -> Self:
        """End a fit by setting ``label_distributions_`` and ``transduction_``."""
        scores = self._chunked_scores(target)
        if not np.isfinite(scores).all():
            raise np.linalg.LinAlgError("its scores are not finite")

        self.label_distributions_ = softmax(self._sharpness * scores, axis=1)
        self.transduction_ = self.decide(self.label_distributions_)
        return self

    def _chunked_scores(self, rows: np.ndarray) -> np.ndarray:
        # In float64, so that rounding cannot make a row's answer depend on the size of its batch.
        chunks = (rows[start : start + _CHUNK].astype(np.float64) for start in range(0, len(rows), _CHUNK))
        return np.concatenate([self._scores(chunk) for chunk in chunks])

    def _fit(self, source: np.ndarray, codes: np.ndarray, target: np.ndarray) -> None:
        """Learn from source rows, their class numbers, and target rows. A method has this, or a ``fit`` of its own."""
        raise NotImplementedError

    @abstractmethod
    def _scores(self, rows: np.ndarray) -> np.ndarray:
        """``(rows, classes)`` scores for new rows of the target site."""


def source_classes(source: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes and each row's number among them. A source that cannot be learnt from is refused."""
    check_classification_targets(labels)
    classes, codes = np.unique(labels, return_inverse=True)
    if len(classes) < 2:
        raise SettingError("The source has only one class. Give labels of at least two.")
    check_source(source, codes)
    return classes, codes


def content_order(rows: np.ndarray) -> np.ndarray:
    """An order that depends on the rows' values alone, so that ties and rounding ignore the order of the input."""
    packed = np.ascontiguousarray(rows)
    bytes_a_row = packed.shape[1] * packed.itemsize
    rows_as_bytes = packed.view(f"V{bytes_a_row}").ravel()
    return np.argsort(rows_as_bytes, kind="stable")


def even_sample(rows: np.ndarray, most: int) -> np.ndarray:
    """The numbers of at most this many rows, in ``content_order`` and evenly spread over it."""
    count = min(len(rows), most)
    places = np.linspace(0, len(rows) - 1, count).astype(int)
    return content_order(rows)[places]


def one_hot(codes: np.ndarray, classes: int) -> np.ndarray:
    """``(rows, classes)`` indicators. A negative code gives a row of zeros."""
    return (codes[:, None] == np.arange(classes)).astype(np.float64)


def group_means(rows: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The mean row of each group, in the order of the sorted ids."""
    _, codes, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    weights = (1 / sizes[codes]).astype(rows.dtype)
    averaging = sparse.csr_array((weights, (codes, np.arange(len(rows)))))
    return averaging @ rows
