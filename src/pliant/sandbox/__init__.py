"""Starts, restricts and stops the processes that run commands."""
