"""A `Document` as HTML, Markdown, LaTeX, CSV or terminal text."""
