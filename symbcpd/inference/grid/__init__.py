"""A point-mass filter: deterministic quadrature over one or two hidden numbers in each step.

Start at `method`, and then `filter`. `model` and `conditionals` turn the CPDs into functions on `tables`.
`step` evaluates them on a `mesh` of Gauss-Kronrod panels, which `refinement` and `narrow_features` adapt.
`segments` advances by one step or many, and `random_effects` by whole sequences. Each message is carried by
Kronrod's rule and by Gauss's, and `estimates` takes errors from their difference.
"""
