"""What a fit adjusts: a model's parameters as one vector of scalars, with constraints and starting values.

Start at `parameterise`. A "scalar" is one element of a parameter, a "point" is a vector of all scalars, and a
"leaf" is a parameter or an indexed element of one in a formula. `inference.core.parameter_map` computes the
kernels' coefficients from a point; a "position" is an index into its values.
"""
