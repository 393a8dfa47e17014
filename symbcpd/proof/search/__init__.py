"""The search for proofs and counterexamples. It only proposes steps, so a mistake here proves nothing false.

A *move* is one of the checker's rules with its arguments. Start at `searcher`, which backtracks over the
moves that `claims`, `local`, `integrals` (with `substitutions`, `antiderivatives`, `special` and `waves`) and
`sums` (with `series`) propose. `univariate` defines the words they share.
"""
