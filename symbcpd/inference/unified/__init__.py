"""What replacing every CPD by its UCPD does to one posterior (`posterior`), and to the joint (`divergence`).

Both are far too small to find by subtraction. So the *excess* is carried beside the model: for a CPD p with
the normalised UCPD q, that is (1 + leak) q - p, which is never negative. Where the hidden nodes are finite,
`elimination` does so in ball arithmetic, with the `densities` of the evidence. Elsewhere `excess` writes it
as a network for the usual engines, whose `estimates` are in floats; `smoothness` keeps their integrals from
missing a spike.
"""
