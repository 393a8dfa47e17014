"""The checker's rules for vectors and matrices of any size. Only a claim that has arrays imports them.

`shapes` reads such a claim. `algebra` brings its matrices to noncommutative `polynomials`, and `values` turns
each trace, determinant and sum over an index into a new scalar symbol, an *invariant*. What is left is a
claim for the scalar rules. `series` decides identities that hold inverses, and `integrals` integrates over a
vector. `entries` writes a claim out at given sizes, to refute it. The steps of a proof are in `rules`.
"""
