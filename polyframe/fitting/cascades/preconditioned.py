"""The preconditioned update: Adam in the eigenbases of a gradient's two Gram matrices (SOAP)."""

from typing import NamedTuple

from polyframe.backend.arrays import Array
from polyframe.backend.base import Backend

RATE = 0.03
LONGEST = 300
"""A longer side of a matrix is not worth a basis of its own."""

_MOMENTUM, _MEMORY = 0.95, 0.98
_SPIKE = 6.0
"""A gradient is cut to so many times its usual length."""
_OBSERVE, _REFRESH, _SETTLED = 2, 10, 100
"""Steps between updates of the Gram matrices, and of the bases. Both double once settled."""


class Moments(NamedTuple):
    """The optimiser's memory of ``(..., a, b)`` parameters.

    `momentum` and `variance` are in the bases `left`, a x a, and `right`, b x b. A side that has
    no basis has 1 x 1 stand-ins.
    """

    gradient: Array
    momentum: Array
    variance: Array
    left_gram: Array
    right_gram: Array
    left: Array
    right: Array


def start(backend: Backend, values: Array, longest: int = LONGEST) -> Moments:
    """The moments before the first step."""
    xp, like = backend.xp, {"dtype": values.dtype, "device": backend.device}
    sides = [n if n <= longest else 1 for n in values.shape[-2:]]
    grams = [xp.zeros((*values.shape[:-2], n, n), **like) for n in sides]
    eyes = [gram + xp.eye(n, **like) for gram, n in zip(grams, sides, strict=True)]
    return Moments(*(xp.zeros_like(values) for _ in range(3)), *grams, *eyes)


def corrected(rate: Array, step: Array) -> Array:
    """Scale the rates of steps 1, 2, ... to undo the moments' start at zero."""
    return rate * (1 - _MEMORY**step) ** 0.5 / (1 - _MOMENTUM ** (step + 1))


def direction(backend: Backend, moments: Moments, gradient: Array) -> tuple[Array, Moments]:
    """What to subtract at a rate of 1, with Nesterov's look ahead, and the next moments."""
    gradient = _clipped(backend, gradient, moments.variance)
    rotated = _between(backend, moments.left.mT, gradient, moments.right)
    fresh = (1 - _MOMENTUM) * rotated
    momentum = _MOMENTUM * moments.momentum + fresh
    variance = _MEMORY * moments.variance + (1 - _MEMORY) * (rotated * rotated + 1e-24)
    step = (_MOMENTUM * momentum + fresh) / backend.xp.sqrt(variance)
    found = _between(backend, moments.left, step, moments.right.mT)
    return found, Moments(gradient, momentum, variance, *moments[3:])


def maintain(backend: Backend, moments: Moments, step: int) -> Moments:
    """Keep the Gram matrices and their bases up to date, after each of steps 1, 2, ..."""
    no_bases = moments.left.shape[-1] == moments.right.shape[-1] == 1
    pace = 1 if step <= _SETTLED else 2
    if no_bases or (step > _REFRESH and step % (pace * _OBSERVE)):
        return moments
    gradient, momentum, variance, left_gram, right_gram, left, right = moments
    left_gram, right_gram = (
        _MEMORY ** (pace * _OBSERVE) * gram + backend.matmul(g, g.mT + 0)
        if gram.shape[-1] > 1
        else gram
        for gram, g in ((left_gram, gradient), (right_gram, gradient.mT))
    )
    if step % (pace * _REFRESH) == 0 or step in (1, 2, 3, 5):
        momentum = _between(backend, left, momentum, right.mT)
        left, right = _follow(backend, left_gram, left), _follow(backend, right_gram, right)
        momentum = _between(backend, left.mT, momentum, right)
    return Moments(gradient, momentum, variance, left_gram, right_gram, left, right)


def _clipped(backend: Backend, gradient: Array, variance: Array) -> Array:
    """One far row can give a gradient that would swamp the moments for hundreds of steps.

    One that has overflowed counts as zero.
    """
    xp, flat = backend.xp, (*gradient.shape[:-2], 1, -1)
    usual = xp.sum(xp.reshape(variance, flat), axis=-1, keepdims=True)
    entries = xp.reshape(gradient, flat)
    excess = xp.vecdot(entries, entries)[..., None] / (_SPIKE**2 * usual + 1e-30)
    factor = xp.where((excess > 1) & (usual > 1e-16), excess, 1.0) ** -0.5
    return xp.where(xp.isfinite(excess), gradient * factor, 0.0)


def _follow(backend: Backend, gram: Array, basis: Array) -> Array:
    """One step of orthogonal iteration. The shift leaves unused directions where they are."""
    if basis.shape[-1] == 1:
        return basis
    xp, image = backend.xp, backend.matmul(gram, basis)
    shift = 1e-6 * xp.max(xp.abs(image), axis=(-2, -1), keepdims=True) + 1e-30
    return xp.linalg.qr(image + shift * basis)[0]


def _between(backend: Backend, left: Array, matrix: Array, right: Array) -> Array:
    matrix = backend.matmul(left, matrix) if left.shape[-1] > 1 else matrix
    return backend.matmul(matrix, right) if right.shape[-1] > 1 else matrix
