"""A model's recursions, or one node's density, as source code that does not depend on symbcpd.

An export has three stages. `recursions` or `densities` derives an `ExportLibrary` (see `library`), which is
the same in every language. A module in `targets` prints it. `files.export`, the entry point, writes it.
"""
