"""The integrals and sums of `symbolic.totals`, as statements of a program. Start at `adaptive`.

It cuts the range into `panels` by what `integrands` bounds of their `terms`, and applies `fejer` to each.
`dominant_terms` rewrites a formula so that its bounds stay sharp far from 0.
"""
