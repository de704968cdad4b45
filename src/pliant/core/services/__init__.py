"""Services that all sessions of a workspace share. No module here depends on a session."""
