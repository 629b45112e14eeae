"""The baselines with dense matrices, as their papers write them."""

import numpy as np
from scipy import linalg

from tests.oracles.udalsp import squared_distances, unit


def nearest(anchors, labels, rows):
    return labels[squared_distances(rows, anchors).argmin(axis=1)]


def mmd_matrix(ys, pseudo, nt):
    """M before it is normalised, and its marginal part."""
    e = np.r_[np.full(len(ys), 1 / len(ys)), np.full(nt, -1 / nt)]
    marginal = len(set(ys)) * np.outer(e, e)
    M = marginal.copy()
    for c in set(ys) if pseudo is not None else ():
        e = np.r_[(ys == c) / (ys == c).sum(), -1.0 * (pseudo == c) / max((pseudo == c).sum(), 1)]
        M += np.outer(e, e)
    return M, marginal


def jda(Xs, ys, Xt, k, lam, linear_kernel, rounds):
    X = unit(np.vstack([Xs, Xt]))
    F = X @ X.T if linear_kernel else X.T
    H = np.eye(len(X)) - 1 / len(X)

    pseudo = None
    for _ in range(rounds):
        M = mmd_matrix(ys, pseudo, len(Xt))[0]
        A = linalg.eigh(F @ H @ F.T, F @ M @ F.T / np.linalg.norm(M) + lam * np.eye(len(F)))[1][:, -k:]
        Z = unit(F.T @ (A / np.linalg.norm(A, axis=0)))
        pseudo = nearest(Z[: len(Xs)], ys, Z[len(Xs) :])
    return pseudo


def geodesic_kernel(Xs, Xt, q, points=2000):
    """The integral of the projection onto each subspace along the geodesic, by the midpoint rule."""
    Ps, Pt = (np.linalg.svd(X - X.mean(axis=0))[2][:q].T for X in (Xs, Xt))
    U, tangents, V = np.linalg.svd((Pt - Ps @ Ps.T @ Pt) @ np.linalg.inv(Ps.T @ Pt), full_matrices=False)
    angles = np.arctan(tangents)
    path = [Ps @ V.T * np.cos(t * angles) + U * np.sin(t * angles) for t in (np.arange(points) + 0.5) / points]
    return np.mean([basis @ basis.T for basis in path], axis=0)


def jgsa(Xs, ys, Xt, k, alpha=1.0, mu=1.0, beta=0.1, rounds=10):
    Xs, Xt = unit(Xs), unit(Xt)
    eye = np.eye(Xs.shape[1])

    Sw = sum(np.cov(Xs[ys == c].T, ddof=0) * (ys == c).sum() for c in set(ys))
    Sb = sum((ys == c).sum() * np.outer(*[Xs[ys == c].mean(axis=0) - Xs.mean(axis=0)] * 2) for c in set(ys))
    St = np.cov(Xt.T, ddof=0) * len(Xt)
    N = linalg.block_diag(beta * Sb, mu * St)
    R = linalg.block_diag(Xs.T, Xt.T)

    pseudo = nearest(Xs, ys, Xt)
    for _ in range(rounds):
        M, marginal = mmd_matrix(ys, pseudo, len(Xt))
        Q = R @ M @ R.T / np.linalg.norm(marginal) + 1e-9 * np.eye(len(N))
        Q += np.block([[alpha * eye + beta * Sw, -alpha * eye], [-alpha * eye, (alpha + mu) * eye]])
        A, B = np.split(linalg.eigh(N, Q)[1][:, -k:], 2)
        pseudo = nearest(Xs @ A, ys, Xt @ B)
    return pseudo


def artl(Xs, ys, Xt, p=10, rounds=10):
    X = unit(np.vstack([Xs, Xt]))
    ns = len(Xs)
    classes = ys.max() + 1
    eye = np.eye(len(X))

    cosine = X @ X.T
    W = np.where(cosine >= np.sort(cosine, axis=1)[:, [-p - 1]], cosine, 0)
    W = np.maximum(W, W.T)
    L = eye - W / np.sqrt(np.outer(W.sum(axis=1), W.sum(axis=1)))
    K = np.exp(cosine - 1)
    E = np.diag(np.arange(len(X)) < ns)
    Y = np.vstack([np.eye(classes)[ys], np.zeros((len(Xt), classes))])

    pseudo = nearest(X[:ns], ys, X[ns:])
    for _ in range(rounds):
        M = mmd_matrix(ys, pseudo, len(Xt))[0]
        outputs = K[ns:] @ np.linalg.solve((E + 10 * M / np.linalg.norm(M) + L) @ K + 0.1 * eye, Y)
        pseudo = outputs.argmax(axis=1)
    return outputs


def pgcd(Xs, ys, Xt, k, rounds, lam=0.1, alpha=0.1, beta=1.0, gamma=5.0, p=5):
    X = unit(np.vstack([Xs, Xt]))
    ns, nt = len(Xs), len(Xt)
    Y = np.eye(ys.max() + 1)[ys]
    H = np.eye(ns + nt) - 1 / (ns + nt)
    distances = squared_distances(X[:ns], X[ns:])

    def normed(matrix):
        return matrix / np.linalg.norm(matrix)

    def laplacian(weights):
        W = np.block([[np.zeros((ns, ns)), weights], [weights.T, np.zeros((nt, nt))]])
        return np.diag(W.sum(axis=1)) - W

    hard = P = None
    for _ in range(rounds):
        M = mmd_matrix(ys, None, nt)[0]
        graphs = 0
        target_block = np.zeros((nt, nt))
        if P is not None:
            Pbar = P / P.sum(axis=0)
            gaps = np.vstack([Y / Y.sum(axis=0), -Pbar])
            M = M + gaps @ gaps.T
            target_block = np.linalg.matrix_power(np.eye(nt) - Pbar @ P.T, 2)

            local = np.zeros((ns, nt))
            for i in range(ns):
                same_class = [j for j in np.argsort(distances[i]) if hard[j] == ys[i]]
                for j in same_class[:p]:
                    local[i, j] = np.exp(-distances[i, j] / 2)
            graphs = normed(laplacian(local)) + normed(np.linalg.matrix_power(laplacian(Y @ Pbar.T), 2))

        classes = linalg.block_diag(np.eye(ns) - Y @ np.linalg.inv(Y.T @ Y) @ Y.T, target_block)
        cost = lam * np.eye(X.shape[1]) + X.T @ (gamma * normed(M) + alpha * graphs + beta * normed(classes)) @ X
        A = linalg.eigh(X.T @ H @ X, cost)[1][:, -k:]
        Z = unit(X @ (A / np.linalg.norm(A, axis=0)))

        order = np.argsort(-Z[ns:] @ Z[:ns].T, axis=1)
        hard = ys[order[:, 0]]
        P = Y[order[:, :p]].mean(axis=1)
    return hard, Z[ns:] @ Z[:ns].T
