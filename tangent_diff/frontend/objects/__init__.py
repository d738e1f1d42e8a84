"""Containers and instances: their contents, types and identity."""
