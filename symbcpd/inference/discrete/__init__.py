"""Exact inference where the hidden nodes are finite: forward-backward, Viterbi and variable elimination.

Start at `method`, or for static queries at `variable_elimination`. `plan` chooses each step's factors and
elimination order, `recursions` writes the programs over any semiring, and `fallbacks` runs them in the
fastest semiring that is accurate on the data.
"""
