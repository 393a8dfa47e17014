"""Whether evidence can hit a point mass, which neither quadrature nor sampling can give a weight.

The *rank* of a value is the number of its dimensions that are point masses. Start at `rank_bound`, which uses
`zeros` to find where an sd can be 0. `detection` has the simpler tests on the CPDs.
"""
