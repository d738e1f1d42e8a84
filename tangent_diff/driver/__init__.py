"""Joins the layers: traces a call, differentiates it, emits it, and caches the result."""
