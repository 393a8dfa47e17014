"""Exact inference where the hidden nodes are finite: forward-backward, Viterbi and variable elimination.

Start at `method`, or for static queries at `variable_elimination`. `plan` chooses each step's factors and
elimination order, `recursions` writes the programs over any semiring, and `fallbacks` runs them in the
fastest semiring that is accurate on the data. `specialise` picks quicker forms at the present values. For
gradients, `wide_gaussians` and `components` keep long vectors and large mixtures out of the kernel's text.
"""
