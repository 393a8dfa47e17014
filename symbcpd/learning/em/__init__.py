"""Expectation-maximisation: the log-likelihood and its gradient, the E-step, and the closed-form M-steps.

Start at `likelihood`, which runs the kernels of `e_step` on shards of the data, and then at `m_step`. By
Fisher's identity the gradient holds most sufficient statistics, and `closed_forms` derives updates from it.
Gaussian regressions use `sufficient_statistics` and `least_squares`. `imputation` handles hidden values that
no recursion can sum out.
"""
