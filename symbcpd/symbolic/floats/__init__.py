"""Formulas rewritten for floating point, so that they neither cancel nor leave its range.

Start at `stable_forms.stable`. It removes the cancellation that `cancellation` recognises, with the help of
`identities`, `series` and `hyperbolic`. `error_bounds` detects at run time what those rules have missed.
The results are written in the functions of `operations`.
"""
