"""Ancestral sampling from any network, by a compiled program. The particle filters draw with the same parts.

Start at `sampler`, which runs what `program` writes. `drawing` writes the draw of one node from the arrays of
`numbers`, `draws` gives uniform and normal numbers, and `densities` samples a `Density`.
"""
