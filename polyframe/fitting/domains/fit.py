"""Fitting a domain to a sample."""

from numbers import Real
from typing import Any

import numpy as np

from polyframe.backend.base import Backend
from polyframe.backend.choice import choose
from polyframe.data.inputs import read_scale
from polyframe.errors import InputError
from polyframe.fitting.domains import units
from polyframe.fitting.domains.calibration import calibrate, survey
from polyframe.fitting.domains.sample import Sample, sizes
from polyframe.operators.manifolds.domain import Domain
from polyframe.operators.manifolds.finders import Nearest


def fit_domain(
    X: Any,
    *,
    dim: int | None = None,
    coverage: float = 0.99,
    neighbours: int | None = None,
    scale: Any = "auto",
    backend: str | Backend | None = None,
    seed: int = 0,
    progress: bool = True,
) -> Domain:
    """Find where a sample's source puts its points, with nothing to tune.

    Parameters
    ----------
    X
        ``(rows, n)``, or ``(rows,)`` for one coordinate. Repeated rows count once.
    dim
        The dimension of the manifold. By default it is estimated.
    coverage
        The share of fresh points from the same source that the domain should contain.
    neighbours
        The rows in a neighbourhood. By default it follows the dimension and the noise.
    scale
        What to divide each column by: ``(n,)`` numbers, "none" or "spread". "auto" takes the
        spreads if the columns seem to have different units.
    backend
        A name such as ``"torch:cuda"``. By default, the library that holds the data.
    seed
        Fixes the rows on which the dimension and the scale are judged.
    progress
        Show a bar, if standard error is a terminal.

    Examples
    --------
    >>> import numpy as np, polyframe as pf
    >>> u, v = np.random.default_rng(0).random((2, 1000))
    >>> d = pf.fit_domain(np.c_[np.cos(2 * u), np.sin(2 * u), v])
    >>> d.dim, d.contains([[0.6, 0.8, 0.5], [0.66, 0.88, 0.5]])
    (2, array([ True, False]))
    """
    if not isinstance(coverage, Real) or not 0 < float(coverage) < 1:
        raise InputError(f"`coverage` is {coverage!r}; it must be between 0 and 1")
    backend, sample, random = choose(backend, X), Sample.read(X), np.random.default_rng(seed)
    scale = read_scale(scale, sample.rows.shape[1], units.RULES)
    if isinstance(scale, str):
        scale = units.RULES[scale](sample.rows, random)
    with backend.scope():
        points = sample.rows / scale
        dim, count = sizes(backend, points, dim, neighbours, random)
        finder = Nearest(backend, backend.asarray(points), count)
        nearest = survey(finder, count + 2, progress)
        return calibrate(finder, nearest, sample, scale, dim, float(coverage))
