"""Whole matrices of derivatives, batched and sparse. `python benchmarks/matrices` measures them."""
