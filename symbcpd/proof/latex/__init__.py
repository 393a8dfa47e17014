"""Claims in LaTeX, as pasted from a paper, turned into the formula language. TeX is never run.

`tokens` drops the typography and nests the brackets. `sentences` cuts the tokens into equations and
conditions, and `formulas` reads each side, with `operators` for integrals, sums, limits and derivatives,
`functions` for what is applied to arguments, and `matrices` for products of arrays. `notation` has the
tables, and `scope` what the assumptions say of each name. Where notation has two readings, the error names
both.
"""
