"""Turns a call of `grad`, `jvp` or another derivative into IR."""
