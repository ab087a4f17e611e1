"""`fit_embedding` beside Isomap, and the operations that it adds. `benchmarks.tsne` has t-SNE."""

import resource

import numpy as np
from scipy.sparse import csr_array
from sklearn.manifold import Isomap

import polyframe as pf
from benchmarks.shapes import explained, rigid_error, roll
from benchmarks.timing import best, figures, once, row
from polyframe.backend.choice import host
from polyframe.backend.mesh import ParticleMesh
from polyframe.backend.multipole import KernelProduct
from polyframe.backend.radial import Radial

NEEDS_DATA = True


def million(_):
    """First, so that the process's peak memory is its own."""
    X, flat = roll(np.random.default_rng(2), 10**6)
    e, seconds = once(lambda: pf.fit_embedding(X, progress=False))
    _, more = once(lambda: e.domain)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    error = rigid_error(e.coordinates, flat)
    found = f"{seconds:.3g} s, and {more:.2g} s for its domain; {peak:.2g} GB; error {error:.1e}"
    yield f"| embed a roll of 1e6 | | {found} | | |"


def isomap(folder):
    random = np.random.default_rng(2)
    for name, shape in {
        "a roll": {},
        "one with a hole": {"hole": True},
        "one with noise": {"noise": 0.3},
    }.items():
        (X, flat), (fresh, fresh_flat) = roll(random, 5000, **shape), roll(random, 2000, **shape)
        e = pf.fit_embedding(X)
        (Z, theirs) = once(lambda: Isomap(n_neighbors=12, n_jobs=-1).fit_transform(X))
        yield figures(
            f"embed {name}: error", "Isomap", rigid_error(e.coordinates, flat), rigid_error(Z, flat)
        )
        yield row(f"embed {name}", "Isomap", best(lambda: pf.fit_embedding(X)), theirs)
        if not shape:
            trip = np.linalg.norm(e.inverse(e(fresh)) - fresh, axis=1).mean() / np.ptp(X)
            found = (
                f"error {rigid_error(e(fresh), fresh_flat):.2g}; round trip {trip:.3%} of its size"
            )
            yield f"| new points of the roll | | {found} | | |"
    faces = np.load(folder / "isomap_faces.npz")
    for dim in (3, 4):
        ours = explained(pf.fit_embedding(faces["X"], dim=dim).coordinates, faces["y"]).mean()
        theirs = max(
            explained(
                Isomap(n_neighbors=k, n_components=dim).fit_transform(faces["X"]), faces["y"]
            ).mean()
            for k in range(5, 13)
        )
        work = f"`isomap_faces`, `dim={dim}`: mean R²"
        yield f"| {work} | Isomap at its best | {ours:.3f} | {theirs:.3f} | |"


def operations(_):
    """On 20,000 points in ten clusters, each with 60 neighbours."""
    random, backend, rows = np.random.default_rng(2), host(), 20_000
    Z = random.uniform(-50, 50, (10, 2)).repeat(rows // 10, axis=0) + random.normal(0, 7, (rows, 2))
    starts, columns = 60 * np.arange(rows + 1), backend.search(Z)(Z, 60).ravel()
    entries = random.random(len(columns))
    ours, theirs = (
        backend.sparse(starts, columns, entries, rows),
        csr_array((entries, columns, starts)),
    )
    yield row(
        "`sparse`, times 2 columns", "SciPy", best(lambda: ours.times(Z)), best(lambda: theirs @ Z)
    )

    Z, entries, plain = (
        Z.astype(np.float32),
        entries.astype(np.float32),
        pf.Backend("plain", np, "cpu"),
    )
    arguments = Radial(0, degree=0, shift=1.0), starts, columns, entries
    ours, theirs = backend.sparse_gradient(*arguments), plain.sparse_gradient(*arguments)
    yield row(
        "`sparse_gradient`", "the generic code", best(lambda: ours(Z)), best(lambda: theirs(Z))
    )

    cauchy, ones = Radial(-2, degree=-1, shift=1.0), np.ones_like(Z[:, :1])
    mesh, box = ParticleMesh(backend, cauchy, 0.8), (Z.min(axis=0), np.ptp(Z, axis=0).tolist())
    theirs = best(lambda: KernelProduct(backend, cauchy, Z).jet(ones, tolerance=0.05))
    yield row(
        "t-SNE's repulsion, by `spread` and FFT",
        "the multipole sum, to 5%",
        best(lambda: mesh(Z, *box)),
        theirs,
    )


GROUPS = [million, isomap, operations]
