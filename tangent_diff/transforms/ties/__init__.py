"""Branches on the exact equality of differentiated floats.

Such a *tie* holds on a set with no interior, so the path that it takes need not tell the derivative.
"""
