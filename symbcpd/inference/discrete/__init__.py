"""Exact inference where the hidden nodes are finite."""
