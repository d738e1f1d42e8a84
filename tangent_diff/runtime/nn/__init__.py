"""The arithmetic of `tangent_diff.nn`."""
