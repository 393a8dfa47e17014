"""Lone formulas as functions of numbers and arrays: what `lambdify` gives.

`plain` rewrites the formulas for floats, with the help of `ranges`, and differentiates them. `native`
compiles the result, and `builtin` lets Python call that at a single point. `function` chooses among those,
and `reading` takes the arguments of `lambdify` apart.
"""
