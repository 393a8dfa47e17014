"""Adaptive importance sampling."""
