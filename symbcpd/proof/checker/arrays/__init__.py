"""The checker's rules for vectors and matrices of any size. Only a claim that has arrays imports them.

`shapes` reads such a claim. `words` and `matrices` bring its matrices to noncommutative `polynomials`, and
`values` turns each trace, determinant, entry and sum into a scalar symbol, an *invariant*, which leaves a
claim for the scalar rules. `series` decides identities that hold inverses. `entries` writes a claim out at
given sizes, to refute it. The steps of a proof are in `rules` and `integrals`.
"""
