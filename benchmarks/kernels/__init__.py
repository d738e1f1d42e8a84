"""Kernels from many fields. `python benchmarks/kernels` measures them."""
