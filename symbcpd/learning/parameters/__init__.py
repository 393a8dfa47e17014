"""A model's parameters as one vector: their roles, constraints and starting values."""
