"""The search for proofs about vectors and matrices of any size. The rules are in `checker/arrays`.

Start at `prover`. `lemmas` finds the identities and the definiteness that a proof needs, and `points` the
small arrays at which a claim may fail.
"""
