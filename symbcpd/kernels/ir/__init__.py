"""The array form: tensors, statements and programs."""
