"""Divergences of the vector families that are not Gaussian. Start at `choice.py`.

`compositions` has the closed forms of Dirichlet and multinomial pairs, `student` those of Student's t, and
`variation` the total variation of multinomials. `sampled` estimates the rest. `theorems` has the proofs, also
for Gaussians.
"""
