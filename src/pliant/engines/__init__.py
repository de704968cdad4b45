"""Engines implement the agent loop: they request model responses and run tools through the host."""
