"""Integrals and sums with error bounds, by adaptive Gauss quadrature on bounds that cannot miss a peak.

In Arb's balls, for one variable: start at `formulas`. `lowering` turns SymPy into `trees`, `charts` cuts the
range and changes the variable, `panels` plans `rules` from the bounds of `arithmetics`, and `growth` bounds
the tails. `extremes` reuses those bounds to find a maximum. `clenshaw_curtis` only estimates its error.

In floats, for many integrals of a few variables at once: `boxes` plans from the bounds of `enclosures`,
which `enclosed_formulas` evaluates for a SymPy formula.
"""
