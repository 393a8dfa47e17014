"""A model's mathematics as frozen values: variables, distributions, CPDs and the graph.

Start at `graph.py` for the types, and at `reading.py` for how a model file becomes them.

- The values: `variables`, `distributions/`, `cpds`, `graph`, `observations`.
- Reading and checking: `layout`, `reading`, `entries`, `language`, `constraints`, `rows`.
- What engines ask of a network: `ancestry`, `linear_gaussian`, `stationary`, `tabulate`, `probes`,
  `rounding`, `unrolling`.
"""
