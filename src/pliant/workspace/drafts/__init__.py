"""Drafts: a session's pending file changes, stored as a sparse tree, an overlay or a clone."""
