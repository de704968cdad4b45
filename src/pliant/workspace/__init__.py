"""Drafts, undo, and the only code that writes a change set to the user's workspace."""
