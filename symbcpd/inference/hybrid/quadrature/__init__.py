"""Quadrature over one or two hidden numbers. Start at `method`.

`bounds` and `gaussian_bounds` enclose the density on boxes, from which `symbcpd.quadrature.boxes` places
Gauss rules. `sums` adds up the results and their errors, and `iterated` takes over where boxes do not
converge.
"""
