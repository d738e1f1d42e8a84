"""Calls that are not inlined, and the memory that they can reach."""
