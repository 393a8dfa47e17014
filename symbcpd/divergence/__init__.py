"""Kullback-Leibler divergence and entropy, exact or to any number of digits. Start at `kl.py`.

- The questions: `kl`. Their options and results: `result`.
- Preparing p and q: `shares` (the components of both), `shapes` (point masses and smooth intervals),
  `densities` (checks of a `Density`), `signs`.
- Formulas: `closed` (by the prover), `tables` (finite sums).
- Numbers: `scalar` and `integrands` (proved quadrature), `gaussian/` (mixtures of Gaussians).
"""
