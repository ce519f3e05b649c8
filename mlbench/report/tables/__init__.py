"""The report's tables, for the page, LaTeX and CSV."""
