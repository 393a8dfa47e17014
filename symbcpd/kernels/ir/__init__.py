"""The array form, which inference engines write: tensors, statements and programs. Start at `program`."""
