"""Algorithm 1 of the UDALSP paper with dense float64 matrices, equation by equation."""

import numpy as np


def equation_5(in_source, in_target):
    """L_c, from the masks of class c's source and target rows."""
    ns, nt = in_source.sum(), in_target.sum()
    matrix = np.zeros((len(in_source), len(in_source)))
    matrix[np.ix_(in_source, in_source)] = 1 / (ns * ns)
    matrix[np.ix_(in_target, in_target)] = 1 / (nt * nt)
    matrix[np.ix_(in_source, in_target)] = -1 / (ns * nt)
    matrix[np.ix_(in_target, in_source)] = -1 / (ns * nt)
    return matrix


def equations_7_and_8(X, p):
    cosine = X @ X.T
    near = np.zeros(cosine.shape, bool)
    for i in range(len(X)):
        order = np.argsort(-cosine[i])
        near[i, order[order != i][:p]] = True
    return np.where(near | near.T, np.maximum(cosine, 0), 0)


def equation_9(M):
    S = M.sum(axis=1)
    root = np.array([s**-0.5 if s > 0 else 0 for s in S])
    return np.diag((S > 0).astype(float)) - root[:, None] * M * root[None, :]


def squared_distances(A, B):
    return (A**2).sum(axis=1)[:, None] + (B**2).sum(axis=1)[None, :] - 2 * A @ B.T


def unit(X):
    X = np.asarray(X, dtype=np.float64)
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def algorithm_1(Xs, ys, Xt, lam=0.1, alpha=10.0, beta=1.0, p=10, gamma=0.5, rounds=10, early_stop=True):
    """Return the target's labels and the classifier f of equation 2."""
    Xs, Xt = unit(Xs), unit(Xt)
    X = np.vstack([Xs, Xt])
    ns, n = len(Xs), len(X)
    classes = np.unique(ys)
    source = np.arange(n) < ns

    pseudo = ys[squared_distances(Xt, Xs).argmin(axis=1)]
    K = np.exp(-gamma * squared_distances(X, X))
    M = np.zeros((n, n))
    M[:ns, :ns] = equations_7_and_8(Xs, p)
    M[ns:, ns:] = equations_7_and_8(Xt, p)
    P = equation_9(M)
    E = np.diag(source.astype(float))

    for _ in range(rounds):
        labels = np.concatenate([ys, pseudo])
        L = equation_5(source, ~source)
        for c in classes:
            if (pseudo == c).any():
                L += equation_5(source & (labels == c), ~source & (labels == c))
        L /= np.linalg.norm(L, "fro")

        Y = (labels[None, :] == classes[:, None]).astype(float)
        omega = np.linalg.solve(lam * np.eye(n) + (E + alpha * L + beta * P) @ K, E @ Y.T)  # Equation 11.

        previous = pseudo
        pseudo = classes[(K[ns:] @ omega).argmax(axis=1)]
        if early_stop and (previous == pseudo).all():
            break
    return pseudo, lambda new: np.exp(-gamma * squared_distances(unit(new), X)) @ omega
