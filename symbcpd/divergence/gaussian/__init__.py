"""Divergences between Gaussians and their mixtures. Start at `mixtures.py`, which chooses the method.

`algebra` has the exact formulas. `line` (planned by `line_panels`), `plane` and `high_dimensions` integrate
in one, two and more dimensions. `moments` serves a q that is nearly p. `modes` finds the largest difference
between two mixtures.
"""
