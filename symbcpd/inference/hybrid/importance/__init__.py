"""Adaptive importance sampling.

Start at `method`, which draws and estimates. `population_monte_carlo` adapts the proposal to the evidence,
and `proposals` has the mixtures that it fits.
"""
