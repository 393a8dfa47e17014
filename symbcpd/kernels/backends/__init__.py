"""The backends that need no LLVM: the printers `numpy` and `c`, and two interpreters.

`interpreter` computes exactly, and `multiprecision` in floats of any precision.
"""
