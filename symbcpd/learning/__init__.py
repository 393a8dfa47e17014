"""Learning from data: maximum likelihood for a network's parameters, and a search for its structure.

Start at `fitting.fit`. It uses `parameters/` (what is fitted, and under which constraints), `em/` (the
likelihood, its gradient, the E-step and the M-step) and `optimise/` (the optimisers and standard errors).
`structure/` stands apart from those. `notes` words a fit's warnings, and `parallel` wraps executors.
"""
