"""Claims in LaTeX, as pasted from a paper, turned into the formula language. TeX is never run.

Start at `sentences`. `tokens` drops the typography and nests the brackets, and `clauses` cuts the tokens into
equations and conditions. `formulas` reads each side, with `names`, `functions`, `laws` (distributions),
`integrals`, `operators` (sums, limits and derivatives) and `matrices`. `notation` has the tables, and `scope`
what the assumptions say of each name. Where notation has two readings, the error names both.
"""
