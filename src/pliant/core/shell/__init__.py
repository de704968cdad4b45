"""Runs shell commands and background jobs, and collects their output."""
