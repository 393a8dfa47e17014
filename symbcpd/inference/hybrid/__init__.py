"""Queries on static networks that have hidden continuous nodes.

Start at `choice.choose`, which returns a `core.engine.Method`. The methods are `mixtures` (exact, for
conditional linear Gaussian networks), `quadrature`, `importance` and `loopy`. Quadrature and importance
sampling visit many values of a cutset, and `conditional` answers the rest of the question exactly at each.
"""
