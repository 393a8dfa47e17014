"""Loopy belief propagation with Gaussian mixtures as messages."""
