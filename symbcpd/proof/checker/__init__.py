"""The trusted checker: everything that a verdict rests on. It imports FLINT, and no SymPy and no search.

Start at `proofs`, whose `steps` each apply one rule. From the bottom up:

- Terms: `terms`, `reading`, `writing`, `statements`; `arithmetic` collects like terms.
- What is taken on trust: `functions` (with `hypergeometric`) and `axioms`.
- Normal forms: `forms`, `identities`, `trigonometry`. Signs: `facts`, `linear`, `balls`.
- Analysis: `meaning` (where a term is defined), `derivatives`, `limits`, and `quadrature` with `tails`.
- Rules: `logic`, `lemmas`, `calculus`, `multiple`, `sums`, `local`, and `arrays`.
"""
