"""The *unified network*: every CPD replaced by its UCPD at the states, normalised over the node.

Start at `network.py`. `layout` writes it as a model, and `bound` limits what it does to any posterior, by
the `lemmas` and the `peaks` of densities.
`inference/unified` computes what it does to one posterior, and to the joint distribution.
"""
