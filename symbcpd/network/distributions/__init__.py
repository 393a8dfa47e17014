"""The distributions of the model language. `families.py` is their table."""
