"""A point-mass filter: deterministic quadrature over one or two hidden numbers in each step."""
