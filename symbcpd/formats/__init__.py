"""Everything that is read from, or written to, users' files and tables.

- Models: `models` reads and writes TOML, and `networks/` the formats of other tools.
- Data: start at `data`. `tables` and `files` (with `csv`) give named columns, `headers` matches them to
  nodes, `values` encodes their cells, and `times/` orders the rows. `evidence` does the same for a query.
- Data without a model, for structure learning: `schema`, with `labels`.
- Results: `output` writes them, and refuses to replace any file but an earlier output.
"""
