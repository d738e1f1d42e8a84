"""Data in pandas' and xarray's objects, in masked arrays and in other subclasses of `ndarray`.

An operation on one is a call at run time. The library makes the result, with its labels or its mask. A *plan* then
computes the same numbers from plain arrays and stores them in the result's own memory, where their derivative is found
by address. The usual arithmetic of pandas needs no plan. Nothing here imports these libraries.
"""
