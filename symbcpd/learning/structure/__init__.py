"""Structure learning: hill climbing with restarts on a decomposable score (BIC, BDeu or cross-validation).

Start at `learner`, which runs `search` with the `scores` of `counts` and `regressions`. `structural_em`
handles missing values, and `hidden` adds hidden nodes. A "family" here is a node with its parents.
"""
