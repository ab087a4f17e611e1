"""The CUDA backend with its Triton kernels."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import torch
import triton

from polyframe import BackendError
from polyframe.backend.arrays import Array
from polyframe.backend.launch import MATRIX, GpuBackend, Launcher, Variant, layer_formulas
from polyframe_torch import polytope, sums
from polyframe_torch.cuda import CudaBackend
from polyframe_torch.primitives import generated

_OPTIONS = {"enable_fp_fusion": True}


class TritonBackend(CudaBackend, GpuBackend):
    """Torch on an NVIDIA GPU."""

    def contiguous(self, array: Array) -> Array:
        return array.contiguous()

    def kernel(self, variant: Variant) -> Launcher:
        with self.scope():
            return _kernel(variant, self)

    def fits(self, source: Any, variant: Variant, settings: dict[str, Any]) -> bool:
        """Whether a kernel needs no more shared memory than the card has. This compiles it."""
        card: Any = torch.cuda.get_device_properties(self.device)
        limit = card.shared_memory_per_block_optin
        real = torch.float32 if variant.single else torch.float64
        arguments = real, real, real, real, torch.int64, real, 64, 64, 64, 64
        return bool(source.warmup(*arguments, grid=(1,), **settings).metadata.shared <= limit)

    def layer(self, X: Array, G: Array | None, result: Array) -> None:
        n = X.shape[-1]
        r = X.numel() // n
        settings = _layer(n, X.dtype == torch.float32, G is not None)
        grid = (triton.cdiv(r, settings["ROWS"]),)
        if G is None:
            polytope.basis[grid](X, result, r, **settings)
        else:
            polytope.gradient[grid](X, G, result, r, **settings)


@cache
def _kernel(variant: Variant, backend: TritonBackend) -> Launcher:
    fixed = variant.constants | _generated(variant.formulas) | _OPTIONS
    if variant.mode != MATRIX and not variant.is_wide:
        rows = 1024 if variant.inputs + variant.outputs <= 5 else 512
        return _launcher(sums.narrow, fixed | {"ROWS": rows, "GROUP": 8 if variant.single else 4})
    for tiles in _wide_tiles(variant):
        if backend.fits(sums.wide, variant, fixed | tiles):
            return _launcher(sums.wide, fixed | tiles)
    raise BackendError(f"{backend} has too little shared memory for the fused kernels")


def _wide_tiles(variant: Variant) -> Iterator[dict[str, Any]]:
    """From the fastest, to that which needs the least shared memory."""
    for rows, columns, depth, stages in [(128, 64, 32, 2), (64, 64, 32, 1), (32, 32, 16, 1)]:
        yield {
            "ROWS": rows,
            "GROUP": 32,
            "COLUMNS": _tile(variant.width, columns),
            "N_DEPTH": _tile(variant.inputs, depth),
            "M_DEPTH": _tile(variant.outputs, depth),
            "DIFFERENCES": variant.differences,
            "num_stages": stages,
        }


def _tile(size: int, largest: int) -> int:
    """The side of a tile for a tensor-core product."""
    return int(min(max(triton.next_power_of_2(size), 16), largest))


def _launcher(source: Any, settings: dict[str, Any]) -> Launcher:
    def launch(grid: tuple[int, ...], *arguments: Any) -> Any:
        return source[grid](*arguments, **settings)

    return Launcher(settings["ROWS"], settings.get("COLUMNS", settings["WIDTH"]), launch)


@cache
def _layer(inputs: int, single: bool, backward: bool) -> dict[str, Any]:
    columns = triton.next_power_of_2(inputs)
    sizes = {"N": inputs, "ROWS": max(512 // columns, 1), "COLUMNS": columns}
    return sizes | _generated(layer_formulas(inputs, single, backward)) | _OPTIONS


def _generated(formulas: dict[str, Any]) -> dict[str, Any]:
    return {name.upper(): generated(formula) for name, formula in formulas.items()}
