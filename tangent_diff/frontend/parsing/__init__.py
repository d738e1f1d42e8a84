"""Finds and parses a function's text, and tells whose code it is."""
