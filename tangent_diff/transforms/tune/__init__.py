"""Passes that choose faster code. The first call's sizes guide them, but the result is correct for any size."""
