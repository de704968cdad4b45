"""A session's live view, and the saves of a workspace."""
