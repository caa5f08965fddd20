"""Presentation: one document, shown in a terminal, as Markdown or as a page."""
