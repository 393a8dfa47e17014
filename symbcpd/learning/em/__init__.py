"""Expectation-maximisation, and the likelihood that it evaluates."""
