"""Maximising the likelihood, testing the maximum, and standard errors.

Start at `objective`, and then `ascent`. `maxima` tests where that ends, helped by `nonsmooth` where `kinks`
finds any. `monte_carlo_em` and `response_surface` fit estimated likelihoods.
Refits share a `derivation`.
"""
