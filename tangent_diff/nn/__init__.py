"""Network operations, written in the Python that users write. They take NumPy or CuPy arrays."""

from .activations import prelu, relu
from .losses import huber

__all__ = ["huber", "prelu", "relu"]
