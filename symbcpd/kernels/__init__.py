"""A small array compiler. Nothing here knows of probability.

Write a program with `ir` (start at `ir/program.py`), and run it with `runners`. For native code, `passes`
rewrite it, `loops` lowers it to loops over vectors, and `llvm` compiles those. `backends` interpret it, or
print it as NumPy or C. `special` has the functions that C lacks, and `totals` the integrals and sums, which
rest on `enclosures`.

`formulas` compiles lone formulas, for `lambdify`; `callables.vectorise` is its light twin on NumPy.
"""
