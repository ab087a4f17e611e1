"""Test functions of computer experiments. Each maps the unit cube to its inputs and its values."""

import numpy as np


def _within(U, *ranges):
    low, high = np.transpose(ranges)
    return low + U * (high - low)


def borehole(U):
    X = _within(
        U,
        (0.05, 0.15),
        (100, 5e4),
        (63070, 115600),
        (990, 1110),
        (63.1, 116),
        (700, 820),
        (1120, 1680),
        (9855, 12045),
    )
    well, reach, upper, head, lower, foot, length, conductivity = X.T
    log = np.log(reach / well)
    resistance = log * (1 + upper / lower) + 2 * length * upper / (well**2 * conductivity)
    return X, 2 * np.pi * upper * (head - foot) / resistance


def wing(U):
    X = _within(
        U,
        (150, 200),
        (220, 300),
        (6, 10),
        (-10, 10),
        (16, 45),
        (0.5, 1),
        (0.08, 0.18),
        (2.5, 6),
        (1700, 2500),
        (0.025, 0.08),
    )
    area, fuel, aspect, sweep, pressure, taper, thickness, load, gross, paint = X.T
    cosine = np.cos(np.radians(sweep))
    shape = (aspect / cosine**2) ** 0.6 * taper**0.04 * (100 * thickness / cosine) ** -0.3
    duty = fuel**0.0035 * pressure**0.006 * (load * gross) ** 0.49
    return X, 0.036 * area**0.758 * shape * duty + area * paint


def friedman(U):
    a, b, c, d, e = U.T[:5]
    return U, 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e


def piston(U):
    X = _within(
        U, (30, 60), (0.005, 0.02), (0.002, 0.01), (1000, 5000), (9e4, 11e4), (290, 296), (340, 360)
    )
    mass, area, start, spring, pressure, ambient, filling = X.T
    force = pressure * area + 19.62 * mass - spring * start / area
    gas = pressure * start * ambient / filling
    volume = area / (2 * spring) * (np.sqrt(force**2 + 4 * spring * gas) - force)
    return X, 2 * np.pi * np.sqrt(mass / (spring + area**2 * gas / volume**2))


def hartmann(U):
    steepness = [
        [10, 3, 17, 3.5, 1.7, 8],
        [0.05, 10, 17, 0.1, 8, 14],
        [3, 3.5, 1.7, 10, 17, 8],
        [17, 8, 0.05, 10, 0.1, 14],
    ]
    wells = [
        [0.1312, 0.1696, 0.5569, 0.0124, 0.8283, 0.5886],
        [0.2329, 0.4135, 0.8307, 0.3736, 0.1004, 0.9991],
        [0.2348, 0.1451, 0.3522, 0.2883, 0.3047, 0.6650],
        [0.4047, 0.8828, 0.8732, 0.5743, 0.1091, 0.0381],
    ]
    return U, -np.exp(-np.sum(steepness * (U[:, None] - wells) ** 2, axis=2)) @ [1, 1.2, 3, 3.2]


CASES = [
    (borehole, 8, 30),
    (borehole, 8, 80),
    (borehole, 8, 300),
    (wing, 10, 100),
    (friedman, 20, 99),
    (friedman, 20, 200),
    (piston, 7, 100),
    (hartmann, 6, 200),
]
"""Each function, with its inputs and a number of rows."""
