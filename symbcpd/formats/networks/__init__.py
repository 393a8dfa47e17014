"""Other tools' network files, each read into the layout of a model file.

Start at `reading`, which picks a format's module. Each parses with `scanner` or `markup`, into an `assembly`.
"""
