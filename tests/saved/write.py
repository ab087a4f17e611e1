"""Write one file of each kind in the current format: ``python tests/saved/write.py FOLDER``.

A folder that has been committed is never written again.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import polyframe as pf


def operators():
    """One of each class that can be saved, all with two inputs."""
    random = np.random.default_rng(0)
    X = random.random((3100, 2))
    y, few = np.sin(3 * X[:, 0]) * X[:, 1], X[:30]
    package = pf.Package(few, np.c_[y, -y][:30], smoothing=1e-3 * random.random(30))
    stripes = np.array(["even", "odd"])[(X[:, 0] * 20).astype(int) % 2]
    angle = 3 * random.random(80)
    frame = pd.DataFrame(X[:200], columns=["east", "north"])
    return {
        "package": package,
        "stack": pf.Package(
            X[:60].reshape(2, 30, 2), y[:30], kernel=pf.Kernel.from_cutoff(0.1, True)
        ),
        "cascade": pf.Cascade([package, pf.Package(few, y[:30], kernel=pf.Kernel.classical(3))]),
        "domain": pf.Domain(few, dim=2, radius=0.4, weight=lambda rho: 1 - rho**3),
        "spline": pf.fit_spline(frame[:40], y[:40]),
        "table": pf.fit_spline(
            {"day": pd.to_timedelta(X[:40, 0], "s"), "id": pd.Categorical(np.arange(40) % 3)},
            pd.Series(y[:40], name="rain"),
            periods={"day": 2},
        ),
        "slopes": pf.fit_spline(few[:8], y[:8], gradients=(few[8:12], few[12:16]), bounds=(0, 1)),
        "series": pf.fit_spline(
            few, np.where(np.eye(30, 10), np.nan, np.sin(few @ X[:10].T)), smoothing=1e-4
        ),
        "patchwork": pf.load(Path(__file__).parent / "format-1" / "patchwork.safetensors"),
        "regressor": pf.fit_cascade(frame, y[:200], widths=[3], epochs=3, members=1),
        "blend": pf.fit_cascade(
            frame.assign(east=np.where(X[:200, 0] < 0.1, np.nan, X[:200, 0])),
            y[:200],
            widths=[3],
            members=3,
        ),
        "classifier": pf.fit_cascade(
            X[:400], stripes[:400], loss="cross-entropy", widths=[4], members=2
        ),
        "fitted-domain": pf.fit_domain(X[:60].astype(np.float32)),
        "gappy-domain": pf.fit_domain(np.where(X[:60] < 0.1, np.nan, X[:60]), periods={0: 1}),
        "embedding": pf.fit_embedding(np.c_[np.cos(angle), np.sin(angle)]),
        "picture": pf.fit_embedding(np.c_[np.cos(angle), np.sin(angle)], method="tsne"),
    }


def answers(op):
    """All that an operator says about a few points, as one vector."""
    X = np.random.default_rng(1).random((5, 2))
    methods = ("__call__", "jacobian", "std", "hessian", "score", "project", "spectrum", "inverse")
    if isinstance(op, pf.Domain) and op.schema.special:  # it has no geometry
        methods = ("score", "explain")
    single = isinstance(op, pf.Model) and "stack (1,)" in repr(op)
    found = [
        getattr(op, name)(X[:, : op.outputs] if name == "inverse" else X)
        for name in methods
        if name in dir(op) and not (name == "std" and single)
    ]
    return np.concatenate([array.ravel() for array in found])


if __name__ == "__main__":
    (folder := Path(sys.argv[1])).mkdir()
    made = operators()
    for name, op in made.items():
        op.save(folder / f"{name}.safetensors")
    np.savez(folder / "answers.npz", **{name: answers(op) for name, op in made.items()})
