"""Repeated structure: a model's plates, their members, and the ground network that they stand for."""
