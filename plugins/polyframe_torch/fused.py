"""The CUDA backend with its Triton kernels."""

import triton

from polyframe.backend import polytope
from polyframe.backend.arrays import Array
from polyframe.backend.launch import MATRIX, GpuBackend, Kernel, Variant
from polyframe_torch import sums
from polyframe_torch.cuda import CudaBackend
from polyframe_torch.polytope import layer


class TritonBackend(CudaBackend, GpuBackend):
    """Torch on an NVIDIA GPU."""

    def contiguous(self, array: Array) -> Array:
        return array.contiguous()

    def kernel(self, variant: Variant) -> Kernel:
        n, m, single = variant.inputs, variant.outputs, variant.single
        settings = variant.constants
        if variant.mode != MATRIX and not variant.is_wide:
            source = sums.narrow
            settings |= {"ROWS": 1024 if n + m <= 5 else 512, "GROUP": 8 if single else 4}
        else:
            source = sums.wide
            settings |= {
                "ROWS": 128,
                "GROUP": 32,
                "COLUMNS": _tile(variant.width, 64),
                "N_DEPTH": _tile(n, 32),
                "M_DEPTH": _tile(m, 32),
                "DIFFERENCES": variant.differences,
                "num_stages": 2,
            }
        columns = settings.get("COLUMNS", variant.width)
        return Kernel(
            settings["ROWS"], columns, lambda grid, *args: source[grid](*args, **settings)
        )

    def layer(self, X: Array, G: Array | None, result: Array) -> None:
        n, r = X.shape[-1], X.numel() // X.shape[-1]
        columns = triton.next_power_of_2(n)
        rows = max(512 // columns, 1)
        numbers = polytope.cardinal(n).flat
        layer[(triton.cdiv(r, rows),)](
            X, X if G is None else G, result, r, n, numbers, G is not None, rows, columns
        )


def _tile(size: int, largest: int) -> int:
    """The side of a tile for a tensor-core product."""
    return int(min(max(triton.next_power_of_2(size), 16), largest))
