"""The distributions of the model language. Start at `families/`, the table of families.

`record` defines an entry of that table, and `base` the `Distribution` that every layer uses. `gaussians`,
`vectors` and `mixtures` hold the other kinds, and `truncated` and `normalised` derive one
distribution from another.
"""
