"""The formulas of the heavy operations, each written once.

A formula is a Python function of numbers that have the usual operators. Given arrays, it computes.
Given stand-ins that record their arithmetic, it writes LLVM, CUDA C or Triton. Loops, memory and
sums across a row are the schedule, which stays with each plugin.
"""

from polyframe.formulas.arithmetic import Arithmetic, ArrayArithmetic, Number
from polyframe.formulas.elementary import SeriesArithmetic
from polyframe.formulas.listing import GpuArithmetic, write
from polyframe.formulas.polytope import Cardinal, LayerSteps, cardinal
from polyframe.formulas.radial import Form, Numbers, Terms, mend_zero, phi

__all__ = [
    "Arithmetic",
    "ArrayArithmetic",
    "Cardinal",
    "Form",
    "GpuArithmetic",
    "LayerSteps",
    "Number",
    "Numbers",
    "SeriesArithmetic",
    "Terms",
    "cardinal",
    "mend_zero",
    "phi",
    "write",
]
