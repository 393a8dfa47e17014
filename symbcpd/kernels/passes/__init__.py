"""Rewrites from one array program to another with the same results."""
