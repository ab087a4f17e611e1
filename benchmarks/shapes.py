"""Samples whose geometry is known."""

import numpy as np
from scipy.linalg import orthogonal_procrustes


def sheet(random, rows):
    u, v = random.random((2, rows))
    return np.c_[np.cos(2 * u), np.sin(2 * u), v]


def sphere(random, rows, dim):
    X = random.normal(size=(rows, dim + 1))
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def roll(random, rows, noise=0.0, hole=False, off=0.0):
    """A swiss roll, `off` its surface to either side, and its flat coordinates."""
    t, height = 1.5 * np.pi * (1 + 2 * random.random(2 * rows)), 21 * random.random(2 * rows)
    kept = ~(hole & (np.abs(t - 9.5) < 1.5) & (np.abs(height - 10.5) < 3.5))
    t, height = t[kept][:rows], height[kept][:rows]
    X, speed = np.c_[t * np.cos(t), height, t * np.sin(t)], np.hypot(1, t)
    normal = np.c_[np.sin(t) + X[:, 0], 0 * t, X[:, 2] - np.cos(t)] / speed[:, None]
    X += off * random.choice([-1, 1], (rows, 1)) * normal + noise * random.normal(size=X.shape)
    return X, np.c_[(t * speed + np.arcsinh(t)) / 2, height]


def lifted(random, X, inputs, noise=0.0):
    """The same points, turned at random in more coordinates."""
    turn = np.linalg.qr(random.normal(size=(inputs, X.shape[1])))[0]
    return X @ turn.T + noise * random.normal(size=(len(X), inputs))


def rigid_error(found, true):
    found, true = found - found.mean(axis=0), true - true.mean(axis=0)
    turn = orthogonal_procrustes(found, true)[0]
    return np.linalg.norm(found @ turn - true) / np.linalg.norm(true)


def explained(Z, targets):
    """R^2 of each target, from a linear fit."""
    terms = np.c_[Z, np.ones(len(Z))]
    return 1 - (targets - terms @ np.linalg.lstsq(terms, targets)[0]).var(axis=0) / targets.var(
        axis=0
    )
