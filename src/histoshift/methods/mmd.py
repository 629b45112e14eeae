"""The matrix of the maximum mean discrepancy, kept as its low-rank factor ``U``: the matrix is ``U @ U.T``."""

import numpy as np


def mean_differences(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """One column that subtracts the target's mean from the source's, then one such column a class.

    ``source`` and ``target`` are ``(rows, classes)`` memberships. Column ``c`` times its transpose is ``L_c`` in
    equation 5 of UDALSP. The target's half is zero for a class that the target lacks.
    """
    return np.vstack([_averaging_columns(source), -_averaging_columns(target)])


def _averaging_columns(membership: np.ndarray) -> np.ndarray:
    """One column of weights that averages all of a site's rows, then one for each class's rows."""
    groups = np.column_stack([np.ones(len(membership)), membership])
    sizes = groups.sum(axis=0)
    return groups / np.where(sizes > 0, sizes, 1)


def unit_frobenius(factor: np.ndarray) -> np.ndarray:
    """Scale ``U`` so that ``U @ U.T`` has Frobenius norm 1."""
    return factor / np.sqrt(np.linalg.norm(factor.T @ factor))


def joint_factor(source: np.ndarray, target: np.ndarray, balance: float = 0.5) -> np.ndarray:
    """The factor of the baselines' ``M = (1 - balance) C e0 e0' + balance sum(ec ec')``, at Frobenius norm 1.

    ``source`` and ``target`` are ``(rows, classes)`` memberships. A ``target`` with no columns has no pseudo-labels
    yet, and gives the overall means' term alone.
    """
    class_terms = target.shape[1]
    overall_weight = (1 - balance) * source.shape[1]
    weights = np.r_[overall_weight, np.full(class_terms, balance)]

    differences = mean_differences(source[:, :class_terms], target)
    return unit_frobenius(differences * np.sqrt(weights))
