"""Quadrature over one or two hidden numbers, placed by bounds on the density."""
