"""Keeps a loop over layers or heads that are alike as a loop, so that one of them is traced for all."""
