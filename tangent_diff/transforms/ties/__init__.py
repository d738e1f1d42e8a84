"""Branches on the exact equality of differentiated floats.

Such a *tie* holds only on a set with no interior, so the branch taken need not have the function's derivative.
"""
