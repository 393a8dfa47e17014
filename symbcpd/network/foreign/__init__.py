"""Distributions that users hold as objects, turned into text of the model language or into a list of masses.

Start at `objects.py`. `scipy_stats` has the table of SciPy's names. `sympy.stats` densities are written by
`language.as_text`. Objects are told by their classes' modules, so that no library is imported to ask.
"""
