"""What people type, as the text that gets proved.

Start at `stating`. It reads LaTeX, and has `distributions` write out `KL`, `Entropy`, `Expectation` and `pdf`
from the `densities`, with `shapes` to tell vectors from numbers. `files` reads a file of named claims.
"""
