"""Evaluates `tool_policy` rules, and parses shell command lines into the subjects of rules."""
