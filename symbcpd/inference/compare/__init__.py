"""Divergences between static networks, and the mutual information within one.

`networks` chooses the method: `network_kl` sums over the nodes, and `elimination` serves finite networks that
differ in too many nodes to list their states. `information` has the mutual information, and `joints` the
Gaussians that both need.
"""
