"""Delimited text files. Start at `reading`: it finds the `header_line`, then calls `splitting`."""
