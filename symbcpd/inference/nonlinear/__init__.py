"""The extended and unscented Kalman filters and smoothers, for hidden nodes that are Gaussian but not linear.

Start at `method`, which answers the questions. `state_space` turns a network into *stages*: vector functions
with additive noise, one for each generation of hidden nodes and one for the readings. `step` writes one step
of either filter from those, with the operations on factored Gaussians in `factors`. `programs` makes the
recursions of that step, and `core.adjoints` differentiates it. `arrays` lets all of that be written once,
and come out as sparse straight-line code for a small state or as loops for a large one.

As in `kalman`, a Gaussian vector is mean + loading @ z, where the *parts* z are independent. On a linear
model both filters are the Kalman filter, so `export` also uses this package for its short Kalman filters.
"""
