"""Unified conditional densities (UCPDs): a CPD as one smooth function, with a Gaussian bump at each state.

Start at `construction.py`. `evaluation` computes a UCPD on arrays, and `leak/` measures its error.
`whole/` replaces every CPD of a network.
"""
