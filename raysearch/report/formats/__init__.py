"""A `Report` written out as HTML, Markdown, plain text or LaTeX."""
