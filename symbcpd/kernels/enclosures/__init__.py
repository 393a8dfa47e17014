"""Bounds on a formula over boxes, in floats: intervals with first-order Taylor models.

`rules` has the arithmetic, and `formulas` applies it to SymPy. Both run on NumPy arrays, or on the stand-ins
of `tracing`, which record the same work as the statements of a kernel.
"""
