"""What the divergences integrate, with the bounds that proved quadrature needs.

A *term* is a function of the two densities p and q at one point, such as p log(p/q). `base` says what each
must state, and makes it an integrand; `mixtures` and `tails` bound p and q for it. The terms are in
`log_ratios` (Kullback-Leibler and the entropies), `powers` (Rényi, Hellinger and Jensen-Shannon) and
`difference` (total variation).
"""
