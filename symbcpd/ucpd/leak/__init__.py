"""The error of a UCPD. It comes from the leak: what each state's bump adds at the other states.

Start at `divergence.py`, which takes KL from `tables` for a finite node and from `rows` for any other. `grid`
finds the bumps' weights. `largest_error` gives the largest absolute error, and `widths` the widest bump that
keeps KL under a limit. `bounds` holds what is true at all values of the parents.
"""
