"""Write the conformance suite's reference results: `python conformance/oracle.py`.

Every formula is coded as the papers print it, in 60-digit arithmetic, and every derivative is a
central difference. Nothing is imported from polyframe. Inputs are float32 numbers, so that one
reference serves both dtypes.

P1 is Bakhvalov on spline packages and cascades, and P2 is Yanovich on the domain of
Grassmann-Stiefel eigenmaps.
"""

import json
from functools import reduce
from itertools import combinations_with_replacement
from pathlib import Path

import numpy as np
from mpmath import mp, mpf

mp.dps = 60
STEP = mpf(10) ** -25
PAPER = {"b": 7.33054, "c": 1e6}
random = np.random.default_rng(2512)
exact = np.vectorize(lambda x: mpf(float(x)), otypes=[object])


def single(array):
    return np.asarray(array, np.float32)


def distance(x, y):
    return mp.sqrt(mp.fdot(x - y, x - y))


def kernel_function(spec):
    """The kernel as a function of distance."""
    if "shift" in spec:
        return real_order(mpf(spec["order"]), spec["degree"], mpf(spec["shift"]))
    if "order" in spec:
        order = spec["order"]
        sign = 1 if order in (2, 3) else -1
        return lambda r: r and sign * r**order * (1 if order % 2 else mp.log(r))
    if "b" in spec:
        return lambda r: (r and r**2 * (mp.log(r) - spec["b"])) + spec["c"]  # P1 (3)
    omega = mpf(spec["omega0"])

    def kernel(r):
        u = omega * r if spec["exact"] else 0
        integral = u and mp.ci(u) - mp.euler - mp.log(u)
        b = mp.sinc(u) - mp.log(omega) - mp.euler - integral  # P1 (4)
        return (r and r**2 * (mp.log(r) - b)) + mp.cos(u) / omega**2  # P1 (3), (5)

    return kernel


def real_order(order, degree, shift):
    """A power of r^2 + shift^2, less the whole power that the tail absorbs if that is near."""
    h = order / 2
    j = max(min(int(mp.nint(h)), degree, 2), 0)

    def kernel(r):
        m = r**2 + shift**2
        if degree < 0:
            return m**h / abs(order)
        if h == j:
            return m and (-1) ** (j + 1) * m**j * mp.log(m) / 2
        return (-1) ** (j + 1) * (m**h - (m**j if abs(h - j) < 0.25 else 0)) / (2 * (h - j))

    return kernel


def solve(matrix, sides):
    """Gaussian elimination in Crout's order, whose inner products mpmath does quickly."""
    size = len(matrix)
    a = np.concatenate([matrix, sides], axis=1)
    for j in range(size):
        a[j:, j] -= [mp.fdot(row[:j], a[:j, j]) for row in a[j:]]
        pivot = j + np.argmax(abs(a[j:, j]))
        a[[j, pivot]] = a[[pivot, j]]
        a[j, j + 1 :] = [(c[j] - mp.fdot(a[j, :j], c[:j])) / a[j, j] for c in a[:, j + 1 :].T]
    solution = a[:, size:]
    for j in reversed(range(size)):
        solution[j] -= [mp.fdot(a[j, j + 1 : size], c[j + 1 :]) for c in solution.T]
    return solution


def package(centres, values, spec, smoothing=0.0, X=()):
    """P1 (8)-(11), with a polynomial block for classical kernels.

    Returns f, Lambda, and the random function's standard deviation at X.
    """
    centres, values = exact(centres), exact(values)
    k, n = centres.shape
    if spec is None:
        mean = centres.sum(axis=0) / k
        spec = {"omega0": mpf(1) / 200 / max(distance(c, mean) for c in centres), "exact": False}
    kernel = kernel_function(spec)
    powers = [
        p
        for d in range(spec.get("degree", -1) + 1)
        for p in combinations_with_replacement(range(n), d)
    ]

    def row(x):
        return [*(kernel(distance(x, c)) for c in centres), *(mp.fprod(x[list(p)]) for p in powers)]

    system = exact(np.zeros((k + len(powers),) * 2))
    system[:k] = [row(c) for c in centres]
    system[k:, :k] = system[:k, k:].T
    system[range(k), range(k)] += exact(smoothing)
    m, rows = values.shape[1], np.array([row(exact(x)) for x in X]).reshape(-1, len(system))
    sides = np.vstack([values, exact(np.zeros((len(powers), m)))]) if powers else values
    solution, weights = np.hsplit(solve(system, np.hstack([sides, rows.T])), [m])
    variance = kernel(mpf(0)) - (rows * weights.T).sum(axis=1)
    amplitude = (values * solution[:k]).sum(axis=0) / (k - len(powers))
    std = np.sqrt(abs(np.outer(variance, amplitude).astype(float)))
    return (lambda x: np.array(row(x)) @ solution), solution[:k], std


def curvature(function, X):
    """Hessians (r, m, n, n)."""
    steps = np.eye(X.shape[1], dtype=int) * mp.sqrt(STEP)

    def second(x, g, h):
        return (
            function(x + g + h) - function(x + g - h) - function(x - g + h) + function(x - g - h)
        ) / (4 * STEP)

    found = [[[second(x, g, h) for g in steps] for h in steps] for x in exact(X)]
    return np.array(found, float).transpose(0, 3, 1, 2)


def tabulate(function, X):
    """Values (r, m) and Jacobians (r, m, n)."""
    X = exact(X)
    steps = np.eye(X.shape[1], dtype=int) * STEP
    slopes = [[(function(x + h) - function(x - h)) / (2 * STEP) for h in steps] for x in X]
    return {
        "f": np.array([function(x) for x in X], float),
        "jacobian": np.array(slopes, float).transpose(0, 2, 1),
    }


def smooth(X, outputs):
    directions = random.normal(size=(X.shape[1], outputs)) * 3 / np.sqrt(X.shape[1])
    return single(np.sin(X @ directions + random.normal(size=outputs)))


def cube(k, n):
    return random.random((k, n))


def packages():
    angle, t = random.random(12) * 6, np.linspace(0, 1, 9)
    cases = {
        "paper, 500 points": (cube(500, 2), 2, PAPER, {}),
        "default kernel": (cube(60, 3) * 50 + 1000, 2, None, {}),
        "smoothing": (cube(60, 2), 1, PAPER, {"smoothing": single(0.01)}),
        "smoothing by centre": (
            cube(60, 2) * 3,
            2,
            {"order": 3, "degree": 1},
            {"smoothing": single(random.random(60) ** 4)},
        ),
        "rough values": (cube(150, 2), 1, PAPER, {"noise": 1.0}),
        "cutoff": (cube(40, 2), 1, {"omega0": 2.0, "exact": False}, {}),
        "exact kernel": (cube(40, 2), 2, {"omega0": 0.01, "exact": True}, {}),
        "exact kernel, high cutoff": (cube(15, 1), 1, {"omega0": 20.0, "exact": True}, {}),
        **{f"order {o}": (cube(40, 2), 2, {"order": o, "degree": o // 2}, {}) for o in range(1, 6)},
        "cubic tail": (cube(40, 2), 2, {"order": 2, "degree": 3}, {}),
        "many columns": (cube(70, 18), 17, PAPER, {}),
        "one centre": (cube(1, 2), 2, PAPER, {}),
        "two centres": (cube(2, 3), 2, PAPER, {}),
        "collinear": (np.c_[t, 2 * t], 2, PAPER, {}),
        "spherical": (np.c_[np.cos(angle), np.sin(angle)], 2, PAPER, {}),
        "one-hot": (np.eye(3), 2, PAPER, {}),
    }
    return solved(cases)


def real_packages():
    cases = {
        f"order {order:.7g}, shift {shift}": (
            cube(40, 2) * 4,
            2,
            {"order": order, "degree": degree, "shift": shift},
            {},
        )
        for order, degree, shift in [
            (0.625, 0, 0.25),
            (1.0, 0, 0.25),
            (2 - 2.0**-20, 1, 0.0),
            (3.375, 1, 0.0),
            (0.0, 0, 0.5),
            (-1.0, -1, 0.5),
        ]
    }
    return solved(cases)


def solved(cases):
    for name, (centres, outputs, spec, extra) in cases.items():
        centres = single(centres)
        low, size = centres.min(), np.ptp(centres)
        values = smooth((centres - low) / size, outputs)
        values = single(values + extra.get("noise", 0) * random.normal(size=values.shape))
        X = single(np.vstack([low + size * cube(10, centres.shape[1]), centres[:2]]))
        smoothing = extra.get("smoothing", 0.0)
        function, coefficients, std = package(centres, values, spec, smoothing, X[:4])
        given = {"centres": centres, "values": values, "smoothing": smoothing, "X": X}
        found = tabulate(function, X) | {"coefficients": coefficients.astype(float)}
        found |= {"std": std, "hessian": curvature(function, X[:2])}
        yield f"package/{name}", given | found | {"kernel": json.dumps(spec)}


def gradients():
    """An observed derivative is a central difference, over a step far longer than `STEP`."""
    for name, spec, n, noise in [
        ("order 3", {"order": 3, "degree": 1}, 2, 0.0),
        ("order 5, noisy", {"order": 5, "degree": 2}, 3, 0.125),
        ("order 0.625, shifted", {"order": 0.625, "degree": 0, "shift": 1.0}, 2, 0.0),
    ]:
        own = np.random.default_rng(n)
        centres, places, X = (single(3 * own.random((k, n))) for k in (12, 6, 6))
        places[0] = centres[0]
        values, slopes = single(own.normal(size=(12, 2))), single(own.normal(size=(6, 2, n)))
        slopes[1, :, 0] = np.nan
        given = {"centres": centres, "values": values, "places": places, "slopes": slopes, "X": X}
        function, std = with_gradients(spec, noise, **given)
        found = tabulate(function, X) | {"std": std, "hessian": curvature(function, X[:2])}
        settings = {"kernel": json.dumps(spec), "smoothing": 0.0, "slope smoothing": noise}
        yield f"gradients/{name}", given | found | settings


def with_gradients(spec, noise, centres, values, places, slopes, X):
    """Like `package`. Each observation is a list of points and their factors."""
    kernel, n, step = kernel_function(spec), centres.shape[1], mpf(2) ** -45
    place, axis = np.nonzero(~np.isnan(slopes[:, 0]))
    observations = [[(c, 1)] for c in exact(centres)] + [
        [(p + sign * step * e, sign / (2 * step)) for sign in (1, -1)]
        for p, e in zip(exact(places[place]), np.eye(n, dtype=int)[axis], strict=True)
    ]
    powers = [
        p for d in range(spec["degree"] + 1) for p in combinations_with_replacement(range(n), d)
    ]

    def row(x):
        radial = (sum(f * kernel(distance(x, c)) for c, f in terms) for terms in observations)
        return np.array([*radial, *(mp.fprod(x[list(p)]) for p in powers)])

    k, sloped = len(observations), range(len(centres), len(observations))
    system = exact(np.zeros((k + len(powers),) * 2))
    system[:k] = [sum(f * row(x) for x, f in terms) for terms in observations]
    system[k:, :k] = system[:k, k:].T
    system[sloped, sloped] += noise
    data = exact(np.vstack([values, slopes[place, :, axis], np.zeros((len(powers), 2))]))
    rows = np.array([row(x) for x in exact(X[:4])])
    solution, weights = np.hsplit(solve(system, np.hstack([data, rows.T])), [2])
    variance = kernel(mpf(0)) - (rows * weights.T).sum(axis=1)
    amplitude = (data * solution).sum(axis=0) / (k - len(powers))
    return (lambda x: row(x) @ solution), np.sqrt(np.outer(variance, amplitude).astype(float))


def sums():
    shapes = [
        (2, 2, 1),
        (1, 3, 2),
        (3, 1, 3),
        (4, 2, 14),
        (5, 3, 1),
        (2, 32, 16),
        (3, 7, 70),
        (1, 9, 6),
        (2, 70, 2),
    ]
    for order, n, m in shapes:
        yield f"sum/order {order}, {n} -> {m}", kernel_sum({"order": order}, n, m)


def real_sums():
    for order, degree, shift, n, m in [
        (0.625, 0, 0.125, 2, 1),
        (0.25, 0, 0.0, 3, 2),
        (0.0, 0, 0.25, 2, 1),
        (1.0, 0, 0.5, 9, 6),
        (1.375, 1, 0.0, 1, 1),
        (2 - 2.0**-20, 1, 0.0, 2, 2),
        (2.25, 1, 0.0625, 17, 3),
        (4.375, 2, 0.0, 3, 14),
        (5.5, 2, 0.125, 2, 1),
        (-0.375, 0, 0.125, 2, 1),
        (-2.0, -1, 1.0, 2, 3),
        (-7.5, -1, 0.75, 70, 2),
    ]:
        spec = {"order": order, "degree": degree, "shift": shift}
        yield f"sum/order {order:.7g}, shift {shift}, {n} -> {m}", kernel_sum(spec, n, m)


def kernel_sum(spec, n, m):
    given = {
        name: single((random.random(shape) - 0.5) / np.sqrt(scale))
        for name, shape, scale in [
            ("centres", (67, n), n),
            ("weights", (67, m), 1),
            ("tail", (n + 2, m), 1),
            ("X", (5, n), n),
        ]
    }
    given["X"][0] = given["centres"][-1]
    kernel = kernel_function(spec)
    centres = exact(given["centres"])
    coefficients = exact(np.vstack([given["weights"], given["tail"]]))

    def function(x):
        row = [*(kernel(distance(x, c)) for c in centres), 1, *x, x @ x]
        return np.array([mp.fdot(row, column) for column in coefficients.T])

    def bend(r):
        """Four times the second derivative by r^2."""
        around = [kernel(mp.sqrt(r**2 + step * mp.sqrt(STEP))) for step in (-1, 0, 1)]
        return 4 * mp.fdot(around, [1, -2, 1]) / STEP

    phi = [[kernel(distance(a, b)) for a in centres[:20]] for b in centres[:20]]
    bends = [[bend(distance(x, c)) for c in centres] for x in exact(given["X"][1:])]
    found = {"phi": np.array(phi, float), "bend": np.array(bends, float)}
    return given | tabulate(function, given["X"]) | found | {"kernel": json.dumps(spec)}


def layers():
    for n in (1, 5, 33):
        centres = np.vstack([np.zeros(n), np.eye(n), -np.eye(n)])
        X = single(np.vstack([random.normal(size=(2, n)) / np.sqrt(n), centres[:2]]))
        function, *_ = package(centres, np.eye(2 * n + 1), {"b": 5, "c": 400})
        yield f"layer/{n} inputs", {"X": X} | tabulate(function, X)


def cascades():
    """Two members with shared first centres."""
    sizes, given = [2, 3, 2, 2], {"X": single(random.random((8, 2)))}
    for i in range(3):
        centres = single(random.uniform(-1, 1, (20, sizes[i]) if i == 0 else (2, 20, sizes[i])))
        members = np.broadcast_to(centres, (2, 20, sizes[i]))
        given |= {
            f"centres {i}": centres,
            f"values {i}": np.stack([smooth(c / 3, sizes[i + 1]) for c in members]),
        }
    found = []
    for member in range(2):
        functions = [
            package(
                np.broadcast_to(given[f"centres {i}"], (2, 20, sizes[i]))[member],
                given[f"values {i}"][member],
                PAPER,
            )[0]
            for i in range(3)
        ]
        found.append(
            tabulate(lambda x, fs=functions: reduce(lambda y, f: f(y), fs, x), given["X"])
        )  # P1 (30)
    yield (
        "cascade/three packages",
        given | {key: np.stack([f[key] for f in found]) for key in found[0]},
    )


def eigen(matrix):
    values, vectors = mp.eigsy(mp.matrix(matrix.tolist()))
    return np.array(list(values))[::-1], np.array(vectors.tolist())[:, ::-1]


def neighbourhood(x, sample, radii, dim, weight):
    """The spectrum of P2 (4), the tangent projector, and the offset part of the score."""
    threshold = (
        mp.quad(lambda z: weight(z) * z ** (dim + 1), [0, 1])
        / mp.quad(lambda z: weight(z) * z ** (dim - 1), [0, 1])
        / dim
        / 2
    )  # P2 (5)
    lengths = np.array([distance(x, row) for row in sample])
    radius = radii[np.argmin(lengths)]
    offsets = (sample[lengths <= radius] - x) / radius
    weights = np.array([weight(length / radius) for length in lengths[lengths <= radius]])
    weights = weights[:, None] / weights.sum()
    mean = (weights * offsets).sum(axis=0)
    spread, axes = eigen((offsets - mean).T @ (weights * (offsets - mean)))
    spread[dim:] = 0
    spectrum = eigen(offsets.T @ (weights * offsets))[0]
    offset = mp.sqrt(((mean @ axes) ** 2 / (threshold + 9 * spread)).sum())
    return spectrum, axes[:, :dim] @ axes[:, :dim].T, offset, sum(spectrum >= threshold)


def domains():
    u, v = random.random((2, 420))
    sheet = np.c_[np.cos(2 * u), np.sin(2 * u), v]
    curve = np.sin(np.outer(np.linspace(0, 1, 80), random.normal(size=16)) + random.normal(size=16))
    cases = {
        "sheet": (sheet, 2, 0.25, "constant"),
        "radius by row": (sheet, 2, 0.2 + 0.2 * u[:400], "triangular"),
        "few neighbours": (random.permutation(curve), 1, 0.17, "constant"),
    }
    weights = {"constant": lambda z: mpf(1), "triangular": lambda z: 1 - z}
    for name, (points, dim, radius, weight) in cases.items():
        sample, radius, n = single(points[:-20]), single(radius), points.shape[1]
        away = random.normal(size=(20, n))
        away *= np.linspace(0, 0.6 * radius.min(), 20)[:, None] / np.linalg.norm(
            away, axis=1, keepdims=True
        )
        X, radii = single(points[-20:] + away), exact(np.broadcast_to(radius, len(sample)))
        rows = [neighbourhood(x, exact(sample), radii, dim, weights[weight]) for x in exact(X)]
        names = ("spectrum", "projector", "offset", "rank")
        found = {
            key: np.array(column, float)
            for key, column in zip(names, zip(*rows, strict=True), strict=True)
        }
        between = np.array([[distance(x, row) for row in exact(sample)] for x in exact(X)])
        found["hausdorff"] = float(
            max(between.min(axis=0).max(), between.min(axis=1).max())
        )  # P2 (6)
        found["nearest"] = np.argsort(between, axis=1)[:, :7]
        yield (
            f"domain/{name}",
            found | {"sample": sample, "X": X, "dim": dim, "radius": radius, "weight": weight},
        )


def fits():
    """A weighted, smoothed fit, and its errors with each point left out in earnest."""
    X, weights = single(random.random((30, 2))), single(2.0 ** random.integers(-2, 3, 30))
    Y, spec, smoothing = smooth(X, 2), {"order": 2, "degree": 1}, 2.0**-7
    errors = []
    for i in range(len(X)):
        rest = np.arange(len(X)) != i
        errors.append(
            package(X[rest], Y[rest], spec, smoothing / weights[rest])[0](exact(X[i])) - exact(Y[i])
        )
    loo = np.sqrt(np.average(np.array(errors, float) ** 2, axis=0, weights=weights))
    queries = single(random.random((8, 2)))
    found = tabulate(package(X, Y, spec, smoothing / weights)[0], queries) | {"loo": loo}
    yield (
        "fit/weighted",
        found
        | {"centres": X, "values": Y, "weights": weights, "smoothing": smoothing, "X": queries},
    )


if __name__ == "__main__":
    arrays = {}
    sources = domains, cascades, layers, sums, packages, fits, real_sums, real_packages, gradients
    for source in sources:
        for case, fields in source():
            print(case, flush=True)
            arrays |= {f"{case}/{field}": array for field, array in fields.items()}
    np.savez_compressed(
        Path(__file__).with_name("polyframe_conformance") / "references.npz", **arrays
    )
