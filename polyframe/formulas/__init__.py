"""The formulas of the heavy operations, each written once.

A formula is a Python function of numbers that have the usual operators. Given arrays, it computes.
Given stand-ins that record their arithmetic, it writes LLVM, CUDA C or Triton. Loops, memory and
sums across a row are the schedule, which stays with each plugin.
"""
