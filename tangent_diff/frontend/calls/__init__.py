"""Calls: inlined, replaced by a rule, or left to run time."""
