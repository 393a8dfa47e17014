"""Integrals between Gaussian mixtures in many dimensions, by randomised quasi-Monte Carlo.

Start at `estimate.py`. `parts` brings the mixtures into floats, and `kernel` evaluates them at the points.
"""
