"""The search for proofs and counterexamples. It only proposes steps, so a mistake here proves nothing false.

A *move* is one of the checker's rules with its arguments. Start at `searcher`, which backtracks over the
moves that `claims`, `integrals` and `sums` propose. `univariate` defines the words they share.
"""
