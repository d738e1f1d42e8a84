"""Passes from IR to IR: the derivative, and the optimisations that only remove work."""
