"""Divergences between Gaussians and their mixtures. Start at `mixtures.py`, which chooses the method.

`algebra` has the exact formulas. `line` and `space` integrate in one dimension and in more. `moments` serves
a q that is nearly p. `modes` finds the largest difference between two mixtures.
"""
