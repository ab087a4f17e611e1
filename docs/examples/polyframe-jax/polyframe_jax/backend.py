"""Placement, which every backend needs, and one override for speed."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import polyframe as pf


class JaxBackend(pf.Backend):
    """The first device of a platform such as "cpu"."""

    def __init__(self, place: str | None) -> None:
        device = jax.devices(place)[0]
        super().__init__("jax", jnp, device, device.platform)

    def scope(self) -> AbstractContextManager[object]:
        return jax.enable_x64(True)  # float64 for our work, without changing the caller's setting

    def asarray(self, array: Any) -> Any:
        with self.scope():
            return jnp.asarray(array, device=self.device)

    def to_numpy(self, array: Any) -> Any:
        return np.array(array)

    def kernel_sum(self, expansion: Any) -> Callable[[Any], Any]:
        generic = super().kernel_sum(expansion)
        # The series of an exact kernel has a length that depends on the data, so jit declines it.
        return jax.jit(generic) if expansion.radial.cutoff is None else generic
