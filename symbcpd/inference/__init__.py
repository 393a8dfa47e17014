"""Inference: a network and a question become an array program, which is compiled and run.

Start at `dispatch`, which chooses the engine. `core` has what all engines share, and the interface that they
meet. The exact engines are `discrete` (forward-backward and variable elimination) and `kalman`; the
approximate ones are `grid` and `particles`. `hybrid` answers static queries with hidden continuous nodes,
`sampling` simulates, and `compare` gives the KL divergence between networks.
"""
