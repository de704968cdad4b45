"""Converts text and Markdown to rows of styled segments."""
