"""Compile a Python function of explicit SIMD vectors to machine code, with Numba's LLVM.

The function runs once, on stand-ins that record its arithmetic. Python's own loops and branches
therefore unroll, and `Trace.range` makes a loop that stays. This takes tens of milliseconds, so
there is no cache on disk, and the vectors do not depend on a compiler's heuristics.
"""

import ctypes
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir

from polyframe_numpy.jit.values import INDEX, Memory, Value

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()

_FEATURES = llvm.get_host_cpu_features()

VECTOR_BYTES = 256 if _FEATURES.get("avx512f") else 128 if _FEATURES.get("avx") else 64
"""The longest vector: four registers, so that four chains of operations run side by side."""


class Trace:
    """Records one function, whose vectors hold `lanes` numbers of `dtype`."""

    def __init__(self, builder: Any, dtype: np.dtype[Any], lanes: int) -> None:
        self.builder, self.dtype, self.lanes = builder, dtype, lanes
        self._scalar = ir.DoubleType() if dtype.itemsize == 8 else ir.FloatType()
        self._vector = ir.VectorType(self._scalar, self.lanes)
        self.zero = Value(builder, self._vector(None))

    def _data(self, array: Value) -> Value:
        """The address of a NumPy array's data, given the array's ``id``.

        NumPy's binary interface puts it first after the object's header. Reading it here saves
        a microsecond for each array of each call.
        """
        return self._memory(array + object.__basicsize__, INDEX)[0]

    def scalars(self, array: Value) -> Memory:
        """The numbers in an array."""
        return self._memory(self._data(array), self._scalar)

    def indices(self, array: Value) -> Memory:
        """The 64-bit integers in an array."""
        return self._memory(self._data(array), INDEX)

    def aligned(self, array: Value) -> Memory:
        """The vectors in an array, skipping up to one vector's bytes to align them."""
        return self._memory((self._data(array) | (VECTOR_BYTES - 1)) + 1, self._vector)

    def as_vectors(self, memory: Memory) -> Memory:
        """The same memory, a vector at a time."""
        return Memory(self.builder, memory.node, self._vector)

    def as_scalars(self, memory: Memory) -> Memory:
        """The same memory, a number at a time."""
        return Memory(self.builder, memory.node, self._scalar)

    def as_indices(self, memory: Memory) -> Memory:
        """The same memory, as 64-bit integers."""
        return Memory(self.builder, memory.node, INDEX)

    def registers(self, count: int, start: Value | float = 0.0) -> Memory:
        """Vectors, set to `start`, that stay in registers if indexed by Python integers."""
        return self.variable(self.zero.like(start), count)

    def variable(self, start: Value | int, count: int = 1) -> Memory:
        """Like `registers`, for a value of any type."""
        start = start if isinstance(start, Value) else Value(self.builder, INDEX(start))
        with self.builder.goto_entry_block():
            self.builder.position_at_start(self.builder.block)
            node = self.builder.alloca(ir.ArrayType(start.node.type, count))
        memory = Memory(self.builder, node, start.node.type)
        for i in range(count):
            memory[i] = start
        return memory

    def spread(self, scalar: Value) -> Value:
        """Copy a number to every lane."""
        first = self.builder.insert_element(self.zero.node, scalar.node, INDEX(0))
        mask = ir.VectorType(ir.IntType(32), self.lanes)(None)
        return Value(self.builder, self.builder.shuffle_vector(first, first, mask))

    def at(self, memory: Memory, index: Value | int) -> Value:
        """A number from memory, in every lane."""
        return self.spread(memory[index])

    def bits(self, vector: Value) -> Value:
        """Read numbers as integers of the same width."""
        kind = ir.VectorType(ir.IntType(8 * self.dtype.itemsize), self.lanes)
        return Value(self.builder, self.builder.bitcast(vector.node, kind))

    def numbers(self, bits: Value) -> Value:
        """The inverse of `bits`."""
        return Value(self.builder, self.builder.bitcast(bits.node, self._vector))

    def when(self, condition: Value) -> Any:
        """A block that runs only if the condition holds."""
        return self.builder.if_then(condition.node)

    def repeat(self, condition: Callable[[], Value]) -> Iterator[None]:
        """A loop that runs while the condition holds, and whose body is recorded once."""
        builder = self.builder
        test, body, after = (builder.append_basic_block() for _ in range(3))
        builder.branch(test)
        builder.position_at_end(test)
        builder.cbranch(condition().node, body, after)
        builder.position_at_end(body)
        yield
        builder.branch(test)
        builder.position_at_end(after)

    def range(self, stop: Value | int, step: Value | int = 1) -> Iterator[Value]:
        """A loop from zero."""
        index = self.variable(0)
        for _ in self.repeat(lambda: index[0] < stop):
            yield (current := index[0])
            index[0] = current + step

    def marked(self, comparison: Value) -> Iterator[Value]:
        """A loop over the lanes in which a comparison holds."""
        left = self.variable(comparison.marks())
        for _ in self.repeat(lambda: left[0].any()):
            yield left[0].first()
            left[0] = left[0] & (left[0] - 1)

    def _memory(self, address: Value, kind: Any) -> Memory:
        return Memory(self.builder, self.builder.inttoptr(address.node, kind.as_pointer()), kind)


def compiled(kernel: Callable[..., None], dtype: np.dtype[Any], lanes: int) -> Callable[..., None]:
    """Compile ``kernel(trace, *integers)``. The result takes the integers and releases the GIL."""
    if dtype not in (np.float32, np.float64):  # other byte orders included
        raise ValueError(f"the fused kernels take float32 or float64, and were given {dtype}")
    count = len(inspect.signature(kernel).parameters) - 1
    source = ir.Module()
    function = ir.Function(source, ir.FunctionType(ir.VoidType(), [INDEX] * count), "kernel")
    builder = ir.IRBuilder(function.append_basic_block())
    kernel(Trace(builder, dtype, lanes), *(Value(builder, argument) for argument in function.args))
    builder.ret_void()

    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=llvm.get_host_cpu_name(), features=_FEATURES.flatten(), opt=2, jit=True
    )
    module = llvm.parse_assembly(str(source))
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_loop_rotate_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    native: Any = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * count)(
        engine.get_function_address("kernel")
    )
    native.engine = engine  # owns the machine code
    return native  # type: ignore[no-any-return]
