"""Derivatives through `eigh` and `svd` that hold where values are repeated."""
