"""The forward and backward recursions as array programs, over any semiring.

Start at `programs`. They are built from `passes` over the steps, in one of `semirings` or `log_semirings`.
`gaussians` speeds up two kinds of density.
"""
