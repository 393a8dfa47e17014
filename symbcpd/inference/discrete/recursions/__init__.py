"""The forward and backward recursions as array programs, over any semiring.

Start at `programs`. They are built from `passes` over the steps, and a `sweep` of each step's elimination
tree, in one of `semirings` or `log_semirings`. `factorial` and `whitening` speed up two kinds of Gaussian.
"""
