"""Formulas: how they are read, written and evaluated. Nothing here knows of probability.

Start at `functions`, the table of named functions. `parser` turns text into a tree, which `trees` rewrites.
`reader` turns a tree into SymPy (with `values` for arrays and states), and `writing` goes back. `numbers` and
`constants` keep SymPy from stalling on, or misjudging, a constant. `balls` evaluates with Arb, and `floats`
rewrites for doubles.
"""
