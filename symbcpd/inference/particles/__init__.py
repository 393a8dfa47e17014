"""Sequential Monte Carlo: a Rao-Blackwellised particle filter, its smoothers, and a Gaussian-sum filter.

Start at `method`, which answers the questions. `rao_blackwell` decides which nodes are sampled and which are
integrated out. `propagate` writes one particle's step, with `log_densities` and the Kalman filter in `joint`.
`weights` and `resampling` apply it to the whole `population`, which is laid out in `tiles`. `running` runs
those programs, and `backward_simulation` draws paths from their records. `standard_errors` states the errors;
`degeneracy` and `ranks` detect when they cannot be known. `gaussian_sum` merges Gaussians in place of
resampling.

A *step* is one time step. A *choice* is a joint state of the enumerated finite nodes, and a *candidate* is a
particle with one choice. The *rank* of a weight is its number of point masses: a higher rank outweighs any
density.
"""
