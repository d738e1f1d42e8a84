"""Finds and parses a function's source, and tells user code from library code."""
