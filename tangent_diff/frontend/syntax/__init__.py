"""Interprets each kind of statement and expression."""
