"""Divergences and entropies, exact or to any number of digits. Start at `measures.py`, then `pairs.py`.

- The questions: `measures` (the table), `pairs` (any measure of two distributions), `kl`, `entropy`. Their
  options and results: `result`.
- Preparing p and q: `shares` (the components of both), `shapes` (point masses and smooth intervals),
  `regions` (the same with symbols), `densities` (checks of a `Density`), `same_formula`, `signs`.
- A *comparison* (`comparisons`) gives the total of any *term* (`integrands/`) over some part of the space:
  `tables` and `counts` (finite sums), `scalar` (proved quadrature), `chernoff` (closed forms and contour
  integrals), `gaussian/` and `vectors/`, with `sobol` for estimates.
- Formulas: `closed` (by the prover), `convergence` (their conditions), `cases` (their special cases).
"""
