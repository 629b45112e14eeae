"""Two published ways to allow for another mix of classes, which the sweeps show beside the product's methods."""

import numpy as np
from ot.bregman import jcpot_barycenter
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

COMPONENTS = 50
#: JCPOT's entropic regularisation, as a share of the mean cost. Of 0.01, 0.03 and 0.1, it did best on seed 0.
ENTROPY = 0.01


def reestimated_prior(probabilities, source_codes):
    """Reweight a source model's probabilities by the target's mix of classes, found by EM (Saerens et al. 2002)."""
    likelihoods = probabilities / np.bincount(source_codes)
    posterior = probabilities
    for _ in range(200):
        posterior = likelihoods * posterior.mean(axis=0)
        posterior /= posterior.sum(axis=1, keepdims=True)
    return posterior


def jcpot(source, codes, target):
    """POT's JCPOT (Redko et al. 2019) and its label propagation, on the principal components of both sites."""
    both = StandardScaler().fit(source).transform(np.vstack([source, target]))
    both = PCA(COMPONENTS, random_state=0).fit_transform(both).astype(float)
    both /= np.sqrt(2 * both.var(axis=0).sum())

    # POT fails on a list of one source. The same source twice is the same problem.
    sources = [both[: len(source)]] * 2
    _, log = jcpot_barycenter(
        sources, [codes] * 2, both[len(source) :], ENTROPY, numItermax=2000, stopThr=1e-4, log=True
    )
    votes = log["gamma"][0].T @ np.eye(codes.max() + 1)[codes]
    return votes / votes.sum(axis=1, keepdims=True)
