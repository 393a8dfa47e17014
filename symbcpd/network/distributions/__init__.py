"""The distributions of the model language. Start at `families.py`, the table of scalar families.

`record` defines an entry of that table, and `base` the `Distribution` that every layer uses. `gaussians` and
`mixtures` hold the other kinds. `saddle_point` is a building block for stable forms.
"""
