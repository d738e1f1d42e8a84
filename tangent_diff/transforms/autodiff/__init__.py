"""Reverse mode, from IR to IR. It can be applied to its own output."""
