"""The primitives that the compiler itself emits or rewrites, and the functions built directly on them."""
