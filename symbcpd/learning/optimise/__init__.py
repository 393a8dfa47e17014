"""Maximising the likelihood, testing the maximum, and standard errors."""
