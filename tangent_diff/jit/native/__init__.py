"""Turns the kernel IR into machine code, through llvmlite.

The code is written in its final form: vectorised, with invariants hoisted and repeats merged. So LLVM only selects
instructions and registers, which takes a fraction of the time of its optimiser.
"""
