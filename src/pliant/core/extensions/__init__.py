"""Discovers, loads and reloads extensions, skills and prompt commands."""
