"""Ancestral sampling from any network, by a compiled program. The particle filters draw with the same parts.

Start at `sampler`. `drawing` writes the draw of one node, from the random numbers of `draws`.
`groups` lets the nodes of a large network share programs.
"""
