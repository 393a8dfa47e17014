"""Reports: one document tree (`document`), what builds it, and what renders it.

Start at `model`, which turns the `findings` on a model into a document that leads with a `summary`.
`paper` sets the paper's figures beside ours, and `fields` gives the same as JSON.
The renderers are `terminal`, `markdown`, `html`, `tex` and, for charts alone, `pyplot`.
"""
