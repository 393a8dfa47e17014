"""Unified conditional densities (UCPDs): a CPD as one smooth function, with a Gaussian bump at each state.

Start at `construction.py`. `coefficients` derives and proves the bumps' factor, `evaluation` computes a UCPD
on arrays, and `leak/` measures how far it is from the CPD.
"""
