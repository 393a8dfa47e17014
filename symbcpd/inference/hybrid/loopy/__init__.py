"""Loopy belief propagation with Gaussian mixtures as messages.

Start at `propagation`, which schedules the sweeps. `updates` computes a factor's `messages` from its entry in
`potentials`.
"""
