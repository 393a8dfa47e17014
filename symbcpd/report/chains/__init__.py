"""A proof's steps as chains of equalities.

Start at `arguments`. `spelling` tidies the checker's terms, `lines` cuts them to fit a page, and
`typesetting` sets them in LaTeX.
"""
