"""Integrals and sums with error bounds, by adaptive Gauss quadrature on bounds that cannot miss a peak.

In Arb's balls, for one variable: start at `formulas`. SymPy is lowered to `trees`, which run as `programs` in
any of the `arithmetics`. `charts` cuts the range and changes the variable, `panels` plans `rules` from the
bounds, and `growth` bounds tails.

In floats, for many integrals of a few variables at once: `boxes` plans from `kernels.enclosures`.
"""
