"""Other tools' network files. Each format's module parses one into an `assembly`, and so into a layout."""
