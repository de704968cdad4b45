"""Runs a session's turns: their lifecycle, message queue, system prompt and tool calls."""
