"""Long tables as data for a model with plates."""
