"""The trusted checker: everything that a verdict rests on. It neither searches nor imports the search.

Start at `proofs`. `steps` applies the rules of `logic`, `calculus` and `axioms`. They rest on `terms`
(unevaluated expressions), `meaning` (where those are defined), `forms` and `identities` (a normal form),
`facts` (signs) and `limits`.
"""
