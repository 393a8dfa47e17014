"""Exact inference where the hidden nodes are linear-Gaussian: the Kalman filter and smoother on UD factors.

Start at `method`, which answers the questions. A network becomes matrices in `recognition`, `state_space` and
`system`. The recursions are array programs: `programs` and `gradient` write them, from the passes in
`filtering` and `smoother` and the algebra in `innovations` and `ud_factors`. `rounding` adds checks on
floating-point error, and `reruns` repeats in higher precision what fails them. `running` and `streaming` run
the programs. `starts` solves stationary starts in a fit. `blocks` has the same recursions in LAPACK,
for long lags and first calls; `blocked_runs` runs those. `covariance_form` is a fit's quick gradient.

A *step* is one time step. An *innovation* is what a variable adds to those before it: its value less its
conditional mean. An *atom* is an observed value whose innovation has variance 0. `ud_factors` defines a
factor's *parts*, *loadings* and *sizes*; `system` the *slice* and the *memory*; and `rounding` the *probe*.
"""
