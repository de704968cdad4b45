"""Persistent storage: the SQLite database, session locks and server discovery files."""
