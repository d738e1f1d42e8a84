"""Keeps a derivative finite where the plain chain rule gives 0 * inf or cancels badly."""
