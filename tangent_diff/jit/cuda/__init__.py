"""`jit=True` on CuPy arrays: fused operations become CUDA kernels. Nothing here needs llvmlite."""
