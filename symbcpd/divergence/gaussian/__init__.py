"""Divergences between Gaussians and their mixtures."""
