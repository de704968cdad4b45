"""The base that every component of a session builds on: its context, events, asks and hooks."""
