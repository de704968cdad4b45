"""A session's file changes: its draft, review, undo recording, and where its commands run."""
