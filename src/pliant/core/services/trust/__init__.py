"""Tracks which project configuration files the user has trusted, by content hash."""
