"""Undo, redo and rewind, as request handlers use them."""
